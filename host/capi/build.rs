//! Gives the shared library its soname. The number changes only if the ABI ever breaks.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libibwatch.so.1");
    // A workspace build unifies features, and with them other crates' exported symbols.
    println!("cargo::rustc-link-arg-cdylib=-Wl,--exclude-libs,ALL");
    println!("cargo::rerun-if-changed=build.rs");
}
