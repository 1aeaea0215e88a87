//! Sirdar's own record of a node's chips: resets, history, slices and operators' marks.
