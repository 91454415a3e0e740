"""Checks the GitHub Actions workflow, and cibuildwheel's settings."""

from .environments import create_conda_prefix, run_command

if __name__ == "__main__":
    run_command(create_conda_prefix("actionlint", "linux-64", "actionlint") / "bin/actionlint")
    print("actionlint finds nothing. cibuildwheel would build:")
    for system, machines in {
        "linux": "x86_64,aarch64",
        "windows": "AMD64",
        "macos": "arm64",
    }.items():
        options = ["--platform", system, "--archs", machines]
        print(run_command("cibuildwheel", "--print-build-identifiers", *options), end="")
