package revisions

import (
	"context"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// A Note is what a caller says besides its revisions.
type Note struct {
	// Wanted, from an entry, are revisions that the callee must not drop yet.
	Wanted []revision.ID `json:"wanted,omitempty"`
	// Offer, from the publisher, says that the callee may fetch its files from it.
	Offer *Offer `json:"offer,omitempty"`
}

// An Offer is the publisher's, to one holder.
type Offer struct {
	Revision revision.ID `json:"revision"`
	// Share, for a seat's holder, is its file of a new deal, and Epoch that deal's first.
	Share manifest.Content `json:"share,omitzero"`
	Epoch []byte           `json:"epoch,omitempty"`
}

// Progress is how far a holder has come with the latest revision.
type Progress struct {
	Revision revision.ID `json:"revision"`
	// InForce is the one that it knows to be so.
	InForce revision.ID `json:"in_force"`
	// Fetched says that it has the files, Ready that it computes them, and Declines that it has not agreed to the pay.
	Fetched  bool `json:"fetched,omitempty"`
	Ready    bool `json:"ready,omitempty"`
	Declines bool `json:"declines,omitempty"`
	// Why says what it is doing, or in an entry what it is waiting for.
	Why string `json:"why,omitempty"`
}

// news is both a request and a reply.
type news struct {
	Known   []revision.ID `json:"known,omitempty"`
	InForce revision.ID   `json:"in_force,omitempty"`
	// Proofs has the one in force and the latest, if the other end is known to lack them.
	Proofs []revision.Proof `json:"proofs,omitempty"`
	Note
	Progress Progress `json:"progress,omitzero"`
}

func call(m *manifest.Manifest) wire.Call[news, news] {
	size := 4*len(m.Signed.Payload) + 256<<10               // Two revisions, each about as large as the manifest, in base64.
	size += len(m.Stages) * revision.MaxSigners * (2 << 10) // A release has its holders' signatures too.
	if m.Untrained {                                        // The manifest has no shards to go by.
		size += 2 * manifest.MaxBytes
	}
	return wire.Call[news, news]{
		Protocol: wire.ID("revisions"), MaxRequest: size, MaxReply: size, Timeout: time.Minute, Rate: wire.Rate{PerSecond: 100, Burst: 500},
	}
}

// tell returns this member's news, with the proofs that are missing from theirs unless that is nil.
func (s *Store) tell(theirs *news) news {
	state := s.State()
	ours := news{InForce: state.InForce().ID}
	for _, r := range state.All()[1:] {
		ours.Known = append(ours.Known, r.ID)
		if theirs != nil && state.Needs(r) && !slices.Contains(theirs.Known, r.ID) {
			ours.Proofs = append(ours.Proofs, r.Proof)
		}
	}
	return ours
}

// hear takes revisions from anyone, since they are signed, and what is in force or wanted only from a trusted peer.
func (s *Store) hear(theirs news, trusted bool) error {
	if len(theirs.Proofs) > 2 || max(len(theirs.Known), len(theirs.Wanted)) > revision.MaxKnown+1 {
		return wire.Refuse(wire.Invalid, "the list of revisions is too long")
	}
	var brought []*revision.Revision
	for _, proof := range theirs.Proofs {
		r, err := revision.Verify(s.manifest, proof)
		if err != nil {
			return wire.Refuse(wire.Invalid, "%v", err)
		}
		brought = append(brought, r)
	}
	now := time.Now()
	return s.Change(func(state *revision.State) {
		for _, r := range brought {
			state.Learn(r, now)
		}
		if trusted {
			state.PutInForce(theirs.InForce, s.self.Stage, now.UTC())
			for _, id := range theirs.Wanted {
				state.Use(id, now)
			}
		}
	})
}

// Pull learns from an entry what is in force, and tells it nothing.
func (s *Store) Pull(ctx context.Context, h host.Host, entry peer.ID) error {
	reply, err := call(s.manifest).Do(ctx, h, entry, s.tell(nil))
	if err != nil {
		return err
	}
	return s.hear(reply, true)
}

// Exchange leaves both ends with the latest revision that either had. trusted takes the peer's word on what is in force, as for an entry.
func (s *Store) Exchange(ctx context.Context, h host.Host, to peer.ID, trusted bool, note Note) (Progress, error) {
	request := s.tell(nil)
	for round := 0; ; round++ {
		request.Note = note
		reply, err := call(s.manifest).Do(ctx, h, to, request)
		if err == nil {
			err = s.hear(reply, trusted)
		}
		if err != nil {
			return Progress{}, err
		}
		if request = s.tell(&reply); len(request.Proofs) == 0 || round == 1 {
			reply.Progress.Why = printable.Line(reply.Progress.Why)
			return reply.Progress, nil
		}
	}
}

var backupKeyCall = wire.Call[struct{}, []byte]{
	Protocol: wire.ID("revisions/backup-key"), MaxRequest: 256, MaxReply: 4 << 10, Timeout: 10 * time.Second, Rate: wire.Rate{PerSecond: 1, Burst: 10},
}

// ServeBackupKey gives the publisher an entry's key to the ledger's backups, which it could otherwise make only from the first model.
func ServeBackupKey(h host.Host, m *manifest.Manifest, key []byte) {
	backupKeyCall.Serve(h, OnlyPublisher(m), func(context.Context, peer.ID, struct{}) ([]byte, error) { return key, nil })
}

// AskBackupKey is the publisher's side of ServeBackupKey.
func AskBackupKey(ctx context.Context, h host.Host, entry peer.ID) ([]byte, error) {
	key, err := backupKeyCall.Do(ctx, h, entry, struct{}{})
	if err == nil && len(key) != revision.BackupKeyBytes {
		return nil, wire.Refuse(wire.Invalid, "the entry's key to the ledger's backups has the wrong size")
	}
	return key, err
}
