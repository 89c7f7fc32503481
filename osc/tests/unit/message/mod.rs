//! One rule of the message protocol in each test, on the ranks of the simulation.

mod imports;
mod origin;
mod target;
