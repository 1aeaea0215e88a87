/* The structs of libdcmi.so. They share nothing with the Rust binding, so that a mistake in
 * either shows as a disagreement. */
#include <stddef.h>
#include <stdint.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef unsigned long long u64;

enum {
    BAD_ARGUMENT = -8001, INTERNAL = -8005, BAD_DEVICE = -8007, NO_DEVICE = -8008,
    NOT_READY = -8012, RESET_FAILED = -8015, IN_USE = -8020, UNSUPPORTED = -8255,
};

struct chip_info { char type[32], name[32], version[32]; u32 cores; };
struct chip_info_v2 { struct chip_info v1; char npu_name[32]; };
struct pcie_info { u32 vendor, subvendor, id, subid; int domain; u32 bus, device, function; u8 reserved[32]; };
struct die_id { u32 words[5]; };
struct board_info { u32 board, pcb, bom, slot; };
struct hbm_info { u64 size; u32 frequency; u64 used; int temperature; u32 bandwidth; };
struct memory_info {
    u64 size, available;
    u32 frequency;
    unsigned long page_size, pages, free_pages;
    u32 utilization;
    u8 reserved[60];
};
/* The vendor's header ends here; some callers declare two more counters. */
struct ecc_info { int enabled; u32 single, twofold, total_single, total_twofold, single_pages, twofold_pages; };
struct ip_addr { u8 bytes[16]; int type; };
struct process { int pid; unsigned long memory; };
struct super_pod { u32 device, scale, id, server, chassis, type, reserved[6]; };
struct utilization { u32 cube, vector, core, overall, reserved[8]; };
struct hccs_counts { u32 tx[16], rx[16], crc[16], retries[16], reserved[64]; };
struct hccs_counts_64 { u64 tx[16], rx[16], crc[16], retries[16], reserved[64]; };
struct hccs_rates { int milliseconds; double total_tx, total_rx, tx[16], rx[16]; };
struct pcie_rates { int milliseconds; u32 tx_p[3], tx_np[3], tx_cpl[3], latency[3], rx_p[3], rx_np[3], rx_cpl[3]; };
struct sio_errors { u16 tx, rx; u8 reserved[8]; };
struct elabel { char product[256], model[256], maker[256], date[256], serial[256]; };
struct event_filter { u64 flags; u32 event; u8 severity, node_type, reserved[32]; };
struct fault_event {
    u32 code;
    u16 device;
    u8 node_type, node, sub_node_type, sub_node, severity, assertion;
    int serial, notify_serial;
    u64 raised_at;
    char name[256], info[32];
    u8 reserved[32];
};
struct event { int type; struct fault_event fault; };
struct slice_request { u32 id, group; char template[32]; u8 reserved[64]; };
struct slice_created { u32 id, bus, device, function, group; u8 reserved[32]; };
struct base_resource { u64 token, token_max, timeout; u32 group; u8 vip, reserved[31]; };
struct computing {
    float aic, aiv;
    u16 dsa, rtsq, acsq, cdqm, c_core, ffts, sdma, pcie_dma;
    u64 memory;
    u32 events, notifies, streams, models;
    u16 topic_aicpu, host_ctrl_cpu, host_aicpu, device_aicpu, topic_slot;
    u32 slice_utilization;
    u64 slice_memory, slice_memory_free;
    u8 reserved[12];
};
struct media { float jpegd, jpege, vpc, vdec, pngd, venc; u8 reserved[32]; };
struct resources { struct base_resource base; struct computing computing; struct media media; };
struct slice_info { char name[16]; u32 status, touched, vf, group; u64 container; struct resources has; };
struct slice_query { u32 id; struct slice_info info; };
struct total_resource { u32 count, ids[32], groups, group_bits; struct resources has; };
struct free_resource { u32 groups, group_bits; struct resources has; };

/* The size of a struct, and the offset of one of its later members. */
#define LAYOUT(type, size, member, offset) \
    _Static_assert(sizeof(struct type) == size && offsetof(struct type, member) == offset, #type)

LAYOUT(chip_info, 100, cores, 96);
LAYOUT(chip_info_v2, 132, npu_name, 100);
LAYOUT(pcie_info, 64, function, 28);
LAYOUT(die_id, 20, words, 0);
LAYOUT(board_info, 16, slot, 12);
LAYOUT(hbm_info, 32, temperature, 24);
LAYOUT(memory_info, 112, utilization, 48);
LAYOUT(ecc_info, 28, twofold_pages, 24);
LAYOUT(ip_addr, 20, type, 16);
LAYOUT(process, 16, memory, 8);
LAYOUT(super_pod, 48, type, 20);
LAYOUT(utilization, 48, overall, 12);
LAYOUT(hccs_counts, 512, crc, 128);
LAYOUT(hccs_counts_64, 1024, crc, 256);
LAYOUT(hccs_rates, 280, rx, 152);
LAYOUT(pcie_rates, 88, rx_p, 52);
LAYOUT(sio_errors, 12, rx, 2);
LAYOUT(elabel, 1280, serial, 1024);
LAYOUT(event_filter, 48, node_type, 13);
LAYOUT(fault_event, 352, assertion, 11);
LAYOUT(event, 360, fault.raised_at, 32);
LAYOUT(slice_request, 104, template, 8);
LAYOUT(slice_created, 52, group, 16);
LAYOUT(base_resource, 64, vip, 28);
LAYOUT(computing, 96, device_aicpu, 54);
LAYOUT(computing, 96, slice_memory_free, 72);
LAYOUT(media, 56, venc, 20);
LAYOUT(slice_info, 256, has.media, 200);
LAYOUT(slice_query, 264, info.group, 36);
LAYOUT(total_resource, 360, has.computing, 208);
LAYOUT(free_resource, 224, has.computing, 72);
