package transform

import (
	"fmt"
	"io"
)

// FoundEnd makes one end of a link between two stages that have no weights yet. Each end draws a Haar port of its own, so the
// bridge, which is their product, is known to neither. The ends share only the link's name and its first epoch.
func FoundEnd(link LinkID, side Side, first Epoch, width int, rand io.Reader) (End, error) {
	if err := checkWidth(width); err != nil {
		return End{}, err
	}
	var seed Secret
	defer clear(seed[:])
	if _, err := io.ReadFull(rand, seed[:]); err != nil {
		return End{}, fmt.Errorf("draw a port: %w", err)
	}
	m := identity(width)
	fold(m, width, seed, side)
	first.Port = narrow(width, m)
	return End{Link: link, Side: side, Current: first}, nil
}

func identity(width int) []float64 {
	m := make([]float64, width*width)
	for i := range width {
		m[i*width+i] = 1
	}
	return m
}
