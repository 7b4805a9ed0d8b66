package diloco

import (
	"crypto/sha256"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// A Request is a Want for one holder. Its outcome goes to Holder.Receive.
type Request struct {
	To peer.ID
	Want
	download *download
}

// Bulk says that the request is a joiner's, for a piece of a checkpoint. A sponsor serves few of those at once.
func (r Request) Bulk() bool { return r.download.ofCheckpoint() && r.Piece != theIndex }

// A holder has at most so many requests out at each other holder, for each blob. Both come to about a megabyte.
const (
	requestsAtSource = 16
	bulkAtSponsor    = 2
)

// A download fetches a blob from several holders at once, and checks each part.
type download struct {
	blob
	layout  layout
	wanted  Hash
	sources []peer.ID
	failed  map[peer.ID]bool
	out     *[]Request // shared by a joiner's successive targets
}

func newDownload(l layout, root Hash) *download {
	return &download{blob: blob{pieces: make([][]byte, l.pieces())}, layout: l, wanted: root, failed: map[peer.ID]bool{}, out: new([]Request)}
}

func (d *download) ofCheckpoint() bool { return d.layout.head == d.layout.checkpoints().head }

func (d *download) whole() bool {
	return d.index != nil && !slices.ContainsFunc(d.pieces, func(piece []byte) bool { return piece == nil })
}

// offer gives every source another chance.
func (d *download) offer(sources []peer.ID) {
	d.sources = sources
	clear(d.failed)
}

func (d *download) missing() (parts []int) {
	if d.index == nil {
		return []int{theIndex}
	}
	for i, piece := range d.pieces {
		if piece == nil {
			parts = append(parts, i)
		}
	}
	return parts
}

// ask gives each source with a free turn a part that nobody has been asked for. When there is none, a source with nothing
// to do is asked for one that is still awaited from others, so that a slow source holds nothing up.
func (d *download) ask(parts []int, may func(peer.ID) bool) (requests []Request) {
	if len(parts) == 0 {
		return nil
	}
	turns := requestsAtSource
	if d.ofCheckpoint() {
		turns = bulkAtSponsor
	}
	sources := slices.DeleteFunc(slices.Clone(d.sources), func(id peer.ID) bool { return d.failed[id] || !may(id) })
	for turn := range turns {
		for _, source := range sources {
			busy := count(*d.out, func(r Request) bool { return r.To == source && (r.Piece == theIndex) == (parts[0] == theIndex) })
			if busy > turn {
				continue
			}
			at := slices.IndexFunc(parts, func(part int) bool {
				return !slices.ContainsFunc(*d.out, func(r Request) bool { return r.Piece == part })
			})
			if at < 0 && busy > 0 {
				continue
			}
			request := Request{source, Want{d.wanted, parts[max(at, 0)]}, d}
			*d.out, requests = append(*d.out, request), append(requests, request)
		}
	}
	return requests
}

// receive reports whether the part is the one that was asked for.
func (d *download) receive(request Request, data []byte) bool {
	*d.out = slices.DeleteFunc(*d.out, func(r Request) bool { return r == request })
	switch piece := request.Piece; {
	case piece == theIndex && len(data) == d.layout.indexBytes() && sha256.Sum256(data) == d.wanted:
		d.index = data
	case piece != theIndex && d.layout.matches(d.index, piece, data):
		if d.pieces[piece] == nil {
			d.pieces[piece] = data
		}
	default:
		d.failed[request.To] = true
		return false
	}
	return true
}

func count[T any](all []T, match func(T) bool) (n int) {
	for _, one := range all {
		if match(one) {
			n++
		}
	}
	return n
}

func distinct(ids []peer.ID) []peer.ID { return slices.Compact(slices.Sorted(slices.Values(ids))) }
