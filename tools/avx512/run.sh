#!/usr/bin/env bash
# Runs a package's tests on an emulated CPU with AVX-512 VNNI, which QEMU does not offer.
# Bochs boots a Linux that holds little but the test binary.
#
#   tools/avx512/run.sh [PACKAGE [TEST-PATTERN]]
#
# Needs Debian's bochs, bochs-term, bochsbios, vgabios, isolinux, syslinux-common, genisoimage and cpio.
# It downloads Debian's kernel and busybox, and installs neither. LIMIT is the most seconds to run (600).
set -euo pipefail

package=${1:-./internal/compute/kernel}
pattern=${2:-/avx512}
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/iso" "$work/initrd/tmp"

cd "$root"
CGO_ENABLED=0 GOOS=linux GOARCH=amd64 go test -c -o "$work/initrd/tests" "$package"
directory=$(go list -f '{{.Dir}}' "$package")
mkdir -p "$work/initrd$directory"
# Tests find their fixtures from go.mod.
find "$root/go.mod" "$root/internal/test/testmodel" -type f \( -name go.mod -o -path '*/testdata/*' \) -exec cp --parents -t "$work/initrd" {} +

cd "$work"
apt-get download -qq busybox-static "$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: //p')"
dpkg-deb --fsys-tarfile linux-image-*.deb | tar -xO --wildcards './boot/vmlinuz-*' >iso/vmlinuz
dpkg-deb --fsys-tarfile busybox-static*.deb | tar -xO --wildcards '*/bin/busybox' >initrd/busybox
# Go's garbage collector has AVX-512 code of its own, which corrupts the heap under Bochs 2.7 even
# in a test that calls no assembly. GODEBUG turns that off; the kernels do not need AVX512BW.
cat >initrd/init <<END
#!/busybox sh
cd '$directory'
GODEBUG=cpu.avx512bw=off GIMBAL_CPU=avx512 /tests -test.v -test.run='$pattern'
/busybox sleep 2 # lets the serial line drain
END
chmod +x initrd/init initrd/busybox
(cd initrd && find . | cpio --quiet -o -H newc) >iso/initrd
cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 iso/

# The cleared features are ones on which Linux and Bochs 2.7 disagree.
# When the tests end, Linux panics and triple-faults, and that stops Bochs.
cat >iso/isolinux.cfg <<END
default tests
label tests
  kernel vmlinuz
  append initrd=initrd console=ttyS0,115200 quiet mitigations=off cryptomgr.notests clearcpuid=xsaves,xsavec,pku,fsrm panic=-1 reboot=t
END
genisoimage -quiet -o boot.iso -b isolinux.bin -c boot.cat -no-emul-boot -boot-load-size 4 -boot-info-table iso

cat >bochsrc <<END
megs: 512
cpu: model=corei7_icelake_u, ips=200000000, reset_on_triple_fault=0
romimage: file=/usr/share/bochs/BIOS-bochs-latest
vgaromimage: file=/usr/share/bochs/VGABIOS-lgpl-latest
ata0-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=serial.log
display_library: term
speaker: enabled=0
sound: driver=dummy
panic: action=fatal
log: bochs.log
END
# Debian's build starts in its debugger, which "c" leaves.
echo c >commands
TERM=dumb timeout --signal=KILL "${LIMIT:-600}" bochs -q -f bochsrc -rc commands </dev/null >bochs.out 2>&1 || true

touch serial.log
tr -d '\r' <serial.log | sed '/Kernel panic/,$d' | tee report
if ! grep -q -- '--- PASS: .*/avx512' report || ! grep -qx PASS report; then
	echo "The AVX-512 tests failed or did not run. Bochs ended with:" >&2
	tail -n 20 bochs.out bochs.log >&2
	exit 1
fi
