fn main() -> std::process::ExitCode {
    defib::main()
}
