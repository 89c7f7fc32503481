//! The endpoint, the ring and the doorbell under every interleaving. Their own source files are
//! compiled here, against loom's primitives.
#![allow(dead_code)]

#[path = "../../src/shm/doorbell.rs"]
mod doorbell;
#[path = "../support/loom_primitives.rs"]
mod primitives;
#[path = "../../src/shm/ring/mod.rs"]
mod ring;
#[allow(unused_imports)]
#[path = "../../src/stream/mod.rs"]
mod stream;

mod endpoint;
mod mailbox;

use ferry_transport::api;
