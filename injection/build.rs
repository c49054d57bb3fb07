fn main() {
    // NVTX closes a library that declines, while our threads and exit handler may still run.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
