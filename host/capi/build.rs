//! Gives the shared library its soname. The number changes only if the ABI ever breaks.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libibwatch.so.1");
    println!("cargo::rerun-if-changed=build.rs");
}
