#!/usr/bin/env bash
# Builds an Arm Python in FOLDER that runs under qemu-user, for `python=FOLDER/python`.
# It installs nothing on the system, and has run only on Debian 12, as root. apt's sources must serve arm64.
#
# The packages: torch==2.9.0 for cpu, MNN and flatbuffers for mnn, onnx with onnxruntime or
# opencv-python-headless for those two. The variable QEMU names another qemu-aarch64.
#
# - A failure could be qemu's, so run its script on hardware, or under another qemu, before you report it.
# - The processor is a Neoverse N1. Kernels for SVE, SME, i8mm or bfloat16 are not reached.
# - An x86 host orders memory accesses more strictly than Arm does, so a race may stay hidden.
# - Emulation is slow. If a sound case ends in `timeout`, raise --timeout.
# - Several shipped rules need PyTorch's fbgemm engine, which Arm lacks, so run `deployed` with engine=qnnpack.
set -euo pipefail

if [ $# -lt 2 ] || [[ $1 == -* ]]; then
    echo "usage: $0 FOLDER PACKAGE..., as in: $0 build/arm onnxruntime onnx" >&2
    exit 2
fi
for program in apt-get dpkg uv; do
    command -v $program > /dev/null || { echo "$0 needs $program on the PATH" >&2; exit 2; }
done
mkdir -p "$1"
folder=$(cd "$1" && pwd)
shift

# unpack ARCHITECTURE TARGET PACKAGE...: apt keeps its state in the folder, so the system stays as it is.
unpack() {
    local state=$folder/apt/$1 target=$2
    mkdir -p "$state/lists/partial" "$state/archives/partial" "$target"
    : > "$state/status"
    cat > "$state/apt.conf" <<EOF
#clear APT::Architectures;
#clear APT::Update;
APT { Architecture "$1"; Architectures { "$1"; }; Install-Recommends "false"; Sandbox::User "$(id -un)"; };
Dir { State "$state"; State::status "$state/status"; Cache "$state"; Log "$state"; };
EOF
    shift 2
    # A source that has nothing for Arm does no harm, and a missing package stops the next command.
    apt-get -qq -c "$state/apt.conf" update || true
    apt-get -qq -c "$state/apt.conf" install --download-only "$@" > /dev/null
    for package in "$state"/archives/*.deb; do dpkg -x "$package" "$target"; done
}
unpack "$(dpkg --print-architecture)" "$folder/qemu" qemu-user-static
unpack arm64 "$folder/root" python3 libstdc++6 libgomp1
rm -r "$folder/apt"

version=$(readlink "$folder/root/usr/bin/python3")
version=${version#python}
uv pip install --quiet --python-version "$version" --python-platform aarch64-manylinux_2_28 \
    --only-binary :all: --target "$folder/site" numpy "$@"
# Compiling under emulation is so slow that a first import seems to hang. Some packages hold files that do not compile.
"python$version" -m compileall -qq "$folder/root/usr/lib/python$version" "$folder/site" || true

# This qemu would show the host's processor. These are the features of a Neoverse N1.
mkdir -p "$folder/root/proc"
for ((core = 0; core < $(nproc --all); core++)); do
    printf '%s\t: %s\n' processor $core "model name" "Arm Neoverse N1, emulated by qemu" \
        Features "fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp" \
        "CPU implementer" 0x41 "CPU architecture" 8 "CPU variant" 0x4 "CPU part" 0xd0c "CPU revision" 1
    echo
done > "$folder/root/proc/cpuinfo"

cat > "$folder/python" <<'EOF'
#!/bin/sh
here=$(dirname "$(readlink -f "$0")")
export PYTHONPATH="$here/site" PYTHONNOUSERSITE=1
# Keep what the guest has to compile itself.
unset PYTHONDONTWRITEBYTECODE
exec "${QEMU:-$here/qemu/usr/bin/qemu-aarch64-static}" -L "$here/root" -cpu neoverse-n1 "$here/root/usr/bin/python3" "$@"
EOF
chmod +x "$folder/python"
"$folder/python" -c 'import platform, numpy; print("Python", platform.python_version(), "on", platform.machine())'
echo "give a device the option python=$folder/python"
