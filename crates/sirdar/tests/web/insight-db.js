// Two real ranks, as databases.

import assert from "node:assert/strict";
import { connect, rankOffset } from "./browser.js";

const send = await connect();
for (const [rankId, alignType, offset] of [
  ["0", "LEFT", 3919053],
  ["ubuntu123_0 0", "RIGHT", 3918874],
]) {
  const { body } = await send(
    rankOffset({
      sliceName: "aclnnAddmm_MatMulCommon_MatMulV2",
      rankId,
      fileId: "any",
      pid: "Ascend Hardware",
      metaType: "Ascend Hardware",
      alignType,
      startTime: "1736410576418312780",
      duration: 127542,
    }),
  );
  assert.deepEqual(body.result, [{ rankId: "1", offset, processId: ["Ascend Hardware"] }]);
}
