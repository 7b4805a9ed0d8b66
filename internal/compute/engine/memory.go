package engine

import (
	"fmt"

	"github.com/edsrzf/mmap-go"
)

// reserve returns zeroed memory outside the Go heap, whose collector would let as much garbage again pile up.
func reserve(size int, purpose string) ([]byte, error) {
	memory, err := mmap.MapRegion(nil, size, mmap.COPY, mmap.ANON, 0)
	if err != nil {
		return nil, fmt.Errorf("reserve %d MB for %s: %w", ceilDiv(size, 1<<20), purpose, err)
	}
	return memory, nil
}

// release takes back what reserve returned, or nil. To touch it afterwards is a crash.
func release(memory mmap.MMap) {
	if memory != nil {
		_ = memory.Unmap() // it fails only for memory that is not mapped
	}
}
