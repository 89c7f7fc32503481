fn main() {
    // Open MPI unloads components at finalize, while thread-local destructors still point into them.
    println!("cargo::rustc-link-arg=-Wl,-z,nodelete");
}
