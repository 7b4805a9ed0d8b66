package versions

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/transfer"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// An escrowRequest asks for one thing.
type escrowRequest struct {
	// Seal names one of the holder's own pieces, and the reply has its copy.
	Seal cid.Cid `json:"seal,omitzero"`
	// Keep is copies for the holder to fetch from the caller, which is an entry.
	Keep []SealedCopy `json:"keep,omitempty"`
	// Unpublished says that their version is yet to be published.
	Unpublished bool `json:"unpublished,omitempty"`
	// List names any piece, and the reply has the copies of it that are sound on the holder's disk.
	List cid.Cid `json:"list,omitzero"`
	// Restore names a piece for the holder to fetch from the publisher.
	Restore cid.Cid `json:"restore,omitzero"`
}

type escrowReply struct {
	Copies []SealedCopy `json:"copies,omitempty"`
}

var escrowCall = wire.Call[escrowRequest, escrowReply]{
	Protocol: wire.ID("escrow"), MaxRequest: 1 << 20, MaxReply: 256 << 10, Timeout: time.Hour, Rate: wire.Rate{PerSecond: 200, Burst: 2000}, MaxAtOnce: 16,
}

// patience is how long a peer may take over so many bytes: half a minute, and then a megabit a second.
func patience(bytes int64) time.Duration { return time.Duration(30+bytes/125_000) * time.Second }

func askEscrow(ctx context.Context, h *p2p.Host, to peer.ID, r escrowRequest, bytes int64) ([]SealedCopy, error) {
	ctx, cancel := context.WithTimeout(ctx, patience(bytes))
	defer cancel()
	reply, err := escrowCall.Do(ctx, h, to, r)
	return reply.Copies, err
}

func download(ctx context.Context, d *transfer.Download, from peer.ID) error {
	ctx, cancel := context.WithTimeout(ctx, patience(d.Content.Bytes))
	defer cancel()
	return d.Fetch(ctx, []peer.ID{from})
}

func (s *Escrow) serve() {
	entries := s.Members.Guard("entries", custody.Member.IsEntry)
	escrowCall.Serve(s.Host, func(ctx context.Context, from peer.ID) error {
		if from == s.Self.Manifest.Publisher {
			return nil
		}
		return entries(ctx, from)
	}, s.answer)
}

func (s *Escrow) answer(ctx context.Context, from peer.ID, r escrowRequest) (answer escrowReply, err error) {
	switch {
	case r.Seal.Defined():
		answer.Copies = make([]SealedCopy, 1)
		answer.Copies[0], err = s.sealOwn(ctx, r.Seal)
	case r.List.Defined():
		for _, c := range s.list() {
			if c.Piece == r.List && s.isSound(c) {
				answer.Copies = append(answer.Copies, c)
			}
		}
	case r.Restore.Defined():
		err = s.pieces.Restore(ctx, r.Restore)
	default:
		for _, c := range r.Keep {
			if c.Sealer.Stage != s.Self.Stage {
				err = cmp.Or(err, s.fetch(ctx, c, r.Unpublished, from))
			}
		}
	}
	if err != nil && wire.CodeOf(err) == "" { // The cause would tell a stranger our paths.
		s.Log.Warn("cannot store a sealed copy", "error", err)
		err = wire.Refuse(wire.Unavailable, "a holder of stage %d cannot store a sealed copy; its log says why", s.Self.Stage)
	}
	return answer, err
}

// SealPiece has a holder seal a piece of its stage, which fails unless it has the piece.
func SealPiece(ctx context.Context, h *p2p.Host, holder custody.Member, piece manifest.Content) (SealedCopy, error) {
	made, err := askEscrow(ctx, h, holder.ID, escrowRequest{Seal: piece.CID}, piece.Bytes)
	if err != nil {
		return SealedCopy{}, err
	}
	if len(made) != 1 || !made[0].fits(piece) {
		return SealedCopy{}, errors.New("the holder's sealed copy does not fit its piece")
	}
	return SealedCopy{Piece: piece.CID, Sealer: sealerOf(holder), Sealed: made[0].Sealed}, nil
}

func (c SealedCopy) fits(piece manifest.Content) bool {
	return c.Piece == piece.CID && c.Sealed.Validate() == nil && c.Sealed.Bytes == piece.Bytes+sealOverhead
}

// ListCopies returns the copies of a stage's piece that a holder of any stage keeps.
func ListCopies(ctx context.Context, h *p2p.Host, holder peer.ID, stage int, piece manifest.Content) ([]SealedCopy, error) {
	kept, err := askEscrow(ctx, h, holder, escrowRequest{List: piece.CID}, piece.Bytes)
	kept = slices.DeleteFunc(kept, func(c SealedCopy) bool { return c.Sealer.Stage != stage || !c.fits(piece) })
	return kept[:min(len(kept), copiesOfAPiece)], err
}

// FetchCopy is how the publisher gets a copy. It passes through the file at path.
func FetchCopy(ctx context.Context, h *p2p.Host, holder peer.ID, c SealedCopy, path string) ([]byte, error) {
	defer func() { _, _ = os.Remove(path), os.Remove(transfer.PartPath(path)) }() // At most one is there.
	if err := download(ctx, &transfer.Download{Host: h, Path: path, Content: c.Sealed, Credential: func() (none custody.Credential) { return none }}, holder); err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

// RestorePiece is how the publisher gives a running holder a piece of its stage.
func RestorePiece(ctx context.Context, h *p2p.Host, holder peer.ID, piece []byte) error {
	defer transfer.Offer(h, holder, piece)()
	_, err := askEscrow(ctx, h, holder, escrowRequest{Restore: manifest.DescribeBytes(piece).CID}, int64(len(piece)))
	return err
}
