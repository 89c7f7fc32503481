//! The start guard, and every word of a control block, under every interleaving. Their own source
//! files are compiled here, against loom's primitives.
#![allow(dead_code)]

#[path = "../../src/shared/gate.rs"]
mod gate;
#[path = "../../src/runtime/guard.rs"]
mod guard;
#[path = "../../src/shared/holdoff.rs"]
mod holdoff;
#[path = "../../src/shared/line.rs"]
mod line;
#[path = "../../src/shared/lock.rs"]
mod lock;
#[path = "../../../transport/tests/support/loom_primitives.rs"]
mod primitives;
#[path = "../../src/shared/region_table.rs"]
mod region_table;
#[path = "../../src/shared/signals.rs"]
mod signals;
#[path = "../../src/shared/split_copy.rs"]
mod split_copy;
#[path = "../../src/shared/stripes.rs"]
mod stripes;

mod locks;
mod start;
mod words;

use ferry_osc::memory;
