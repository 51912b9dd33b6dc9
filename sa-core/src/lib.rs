//! A sans-IO client of the InfiniBand and Omni-Path Subnet Administrator.

#![no_std]
#![forbid(unsafe_code)]
