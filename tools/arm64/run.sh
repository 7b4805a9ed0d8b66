#!/usr/bin/env bash
# Runs the tests of the assembly on two emulated Arm CPUs: one with dot-product instructions, and one without.
#
#   tools/arm64/run.sh
#
# Needs Debian's qemu-user-static.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The tag leaves out the tests that download a model, whose imports take longer to compile than all the rest.
CGO_ENABLED=0 GOOS=linux GOARCH=arm64 go test -c -vet=asmdecl -tags emulated -o "$work" ./internal/compute/kernel ./internal/compute/engine ./internal/base/haar ./internal/train/diloco

# run CPU PACKAGE [TEST-FLAGS]
run() {
	echo "$2 on $1"
	(cd internal/*/"$2" && qemu-aarch64-static -cpu "$1" "$work/$2.test" -test.timeout=10m "${@:3}")
}

# Whole models are slow when emulated, so the engine runs its shorter tests, on the assembly alone.
engine='Q4Agrees|Segments|AReusedPage|ThreadsAndSharing|PortMultiplies|DenseProducts'
unset GIMBAL_CPU

GIMBAL_TEST_TIERS="generic neon dotprod" run neoverse-n1 kernel
run neoverse-n1 engine -test.run "($engine|RingMatches)/dotprod"

run neoverse-n1 haar -test.run 'Golden|KernelsAgree|F32Is'
run neoverse-n1 diloco -test.run EveryCPU

GIMBAL_TEST_TIERS="generic neon" run cortex-a53 kernel -test.skip /generic
GIMBAL_CPU=neon run cortex-a53 engine -test.run "($engine)/neon"
