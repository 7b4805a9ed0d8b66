package engine

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Both calls are advice: nothing is lost but speed or memory if the system declines.

// preferHugePages spares decoding a page-table walk for every 4 KB of weights.
func preferHugePages(memory []byte) {
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE)
}

// dropPages unmaps a part of a mapped file that has been copied, so that loading never holds a shard twice.
func dropPages(mapped []byte) {
	skip := int(-uintptr(unsafe.Pointer(unsafe.SliceData(mapped))) % uintptr(os.Getpagesize()))
	if skip < len(mapped) {
		_ = unix.Madvise(mapped[skip:], unix.MADV_DONTNEED)
	}
}
