//! The tests of the collector. They are one program, so that what they share is compiled once.

mod attribution;
mod budget;
mod formats;
mod hardware;
mod helpers;
mod idle;
mod large_merges;
mod naming;
mod properties;
mod python;
mod repeats;
mod support;
