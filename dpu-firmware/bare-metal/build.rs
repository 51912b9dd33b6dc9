//! Gives the image its linker scripts.

fn main() {
    let folder = std::env::var("CARGO_MANIFEST_DIR").expect("Cargo sets this");
    println!("cargo::rerun-if-changed=image.ld");
    println!("cargo::rustc-link-arg-bins=-T{folder}/image.ld");
    println!("cargo::rustc-link-arg-bins=-Tdefmt.x");
}
