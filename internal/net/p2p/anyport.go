package p2p

import (
	"slices"

	ma "github.com/multiformats/go-multiaddr"
)

// OnAnyPort returns the same interfaces and transports with port 0, for another peer of the same process.
func OnAnyPort(listen []ma.Multiaddr) (texts []string) {
	for _, addr := range listen {
		if _, port := portOf(addr); port != nil {
			addr = slices.Concat(addr[:1], ma.StringCast("/"+port.Protocol().Name+"/0"), addr[2:])
		}
		if !slices.Contains(texts, addr.String()) {
			texts = append(texts, addr.String())
		}
	}
	return texts
}
