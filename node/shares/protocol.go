// Package shares does the I/O of package refresh: it refreshes a blind stage's shares, gives them to joiners, and repairs a lost seat.
// A Holder is the side of a seat's holder, and a Keeper that of an entry.
package shares

import (
	"fmt"
	"time"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/transform/refresh"
)

// The entry opens the line, and gives one order at a time.
const (
	kindPresent = wire.FirstKind + iota // holder: roster.Presence, first of all
	kindReport                          // holder: refresh.Report, next, and at each change
	kindOrder                           // entry: order
	kindDone                            // holder: outcome, after the report of what the order changed
)

const chunkBytes = 2 << 20

// Each set of weights has protocols of its own, so that two can be served side by side.
func ordersLine(weights string) wire.Line {
	return wire.Line{
		Protocol: wire.ID("refresh" + weights), MaxPacket: 512 << 10, MaxQueue: 4 << 20,
		Opens: wire.Rate{PerSecond: 2, Burst: 20}, Packets: wire.Rate{PerSecond: 500, Burst: 500},
	}
}

type order struct {
	refresh.Order
	// Sponsor says where to find the one that a Fetch names.
	Sponsor *p2p.Contact `json:"sponsor,omitempty"`
	// Within is how long a Fetch may take. The holder gives up first, so that the entry learns why and names another source.
	Within time.Duration `json:"within,omitempty"`
}

type outcome struct {
	Refusal *wire.Refusal `json:"refusal,omitempty"`
}

type chunkRequest struct {
	// Each request proves its own right, so a revocation or a lapsed lease stops a transfer at the next chunk.
	Credential custody.Credential `json:"credential"`
	Epoch      refresh.Epoch      `json:"epoch"`
	Offset     int64              `json:"offset"`
}

type chunkReply struct{ wire.Body }

// chunkCall is answered by a holder from its share, and by an entry from those of two other seats.
func chunkCall(blind int, weights string) wire.Call[chunkRequest, chunkReply] {
	return wire.Call[chunkRequest, chunkReply]{
		Protocol: wire.ID(fmt.Sprintf("share-%c%s", 'a'+blind, weights)), MaxRequest: 16 << 10, MaxReply: chunkBytes + 1024,
		Timeout: time.Minute, Rate: wire.Rate{PerSecond: 1000, Burst: 1000}, MaxAtOnce: 16,
	}
}
