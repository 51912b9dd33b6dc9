//! The Rust and C libraries, as their users build and run them.

mod c;
mod examples;
mod outside;
