fn main() -> std::process::ExitCode {
    warpfuzz::main()
}
