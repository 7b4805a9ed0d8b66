package roster

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/wire"
)

type revocationList = []signed.Value[custody.Revocation]

// In a request, Digest is the caller's once it has nothing more to offer. A reply lists everything unless the digests agree.
type syncMessage struct {
	Digest      []byte         `json:"digest,omitempty"`
	Revocations revocationList `json:"revocations,omitempty"`
}

const maxListBytes = 512 * custody.MaxRevocations

var syncCall = wire.Call[syncMessage, syncMessage]{
	Protocol: wire.ID("revocations"), MaxRequest: maxListBytes, MaxReply: maxListBytes,
	Timeout: 30 * time.Second, Rate: wire.Rate{PerSecond: 10, Burst: 100},
}

// Revoked reports whether a member is revoked.
func (r *Roster) Revoked(member custody.Member) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.revoked.Covers(member)
}

// IsRevoked reports whether a peer is known to be revoked: by its key, or by the invite that it has shown.
func (r *Roster) IsRevoked(id peer.ID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.revoked.Has(id) || r.revoked.Covers(r.known[id].standing.Member)
}

// Revocations returns all that this peer knows, oldest first.
func (r *Roster) Revocations() []signed.Value[custody.Revocation] { return r.list().Revocations }

func (r *Roster) list() syncMessage {
	r.mu.Lock()
	defer r.mu.Unlock()
	return syncMessage{Digest: r.revoked.Digest(), Revocations: r.revoked.All()}
}

// Sync exchanges revocations with a greeted holder, so that both end with all of them.
func (r *Roster) Sync(ctx context.Context, id peer.ID) error {
	theirs, err := syncCall.Do(ctx, r.host, id, syncMessage{Digest: r.list().Digest})
	if err != nil {
		return err
	}
	if err := r.Accept(theirs.Revocations); err != nil {
		return err
	}
	if ours := r.list(); !bytes.Equal(ours.Digest, theirs.Digest) {
		_, err = syncCall.Do(ctx, r.host, id, ours)
	}
	if member, ok := r.Member(id); ok && member.IsEntry() {
		r.noteComplete()
	}
	return err
}

// noteComplete ends the warning for a damaged list, once an entry or the publisher has given its own.
func (r *Roster) noteComplete() { _ = r.dir.DropAside(folder.Revocations) }

// Deliver is how the publisher hands revocations to a holder. After nil, the holder has saved them.
func Deliver(ctx context.Context, h host.Host, to peer.ID, revocations []signed.Value[custody.Revocation]) error {
	_, err := syncCall.Do(ctx, h, to, syncMessage{Revocations: revocations})
	return err
}

func (r *Roster) mayShareRevocations(_ context.Context, from peer.ID) error {
	if from == r.self.Manifest.Publisher {
		return nil
	}
	_, err := r.Standing(from)
	return err
}

func (r *Roster) answerSync(ctx context.Context, from peer.ID, request syncMessage) (syncMessage, error) {
	if err := r.Accept(request.Revocations); err != nil {
		return syncMessage{}, err
	}
	if from == r.self.Manifest.Publisher {
		r.noteComplete()
		// The publisher comes to a holder when it can reach no entry, and this peer may be able to.
		for _, entry := range r.Connected(custody.Member.IsEntry) {
			r.host.Go(func() { _ = r.Sync(context.WithoutCancel(ctx), entry) }) // The next lease tries again.
		}
	}
	reply := r.list()
	if bytes.Equal(reply.Digest, request.Digest) {
		reply.Revocations = nil
	}
	return reply, nil
}

// Accept puts revocations in force, even if they cannot be saved.
func (r *Roster) Accept(list revocationList) error {
	r.saving.Lock()
	defer r.saving.Unlock()
	err := r.merge(list)
	all := r.Revocations()
	if len(all) == r.saved {
		return err
	}
	defer r.notify()
	if saveErr := r.dir.Write(folder.Revocations, all); saveErr != nil {
		return errors.Join(err, saveErr)
	}
	r.saved = len(all)
	return err
}

func (r *Roster) merge(list revocationList) error {
	for _, value := range list {
		r.mu.Lock()
		_, err := r.revoked.Add(r.self.Manifest, value)
		r.mu.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

// loadRevocations keeps what is sound in a damaged list, and sets the file aside. Other peers tell it the rest.
func (r *Roster) loadRevocations() error {
	var list revocationList
	err := r.dir.ReadIfPresent(folder.Revocations, &list)
	if err != nil && !errors.Is(err, folder.ErrDamaged) {
		return err
	}
	for i := range list {
		err = cmp.Or(err, r.merge(list[i:i+1]))
	}
	if err == nil {
		r.saved = len(list)
		return nil
	}
	if err := r.dir.SetAside(folder.Revocations); err != nil {
		return err
	}
	return r.Accept(nil)
}

// WithRevocations calls f with the list, which it must not keep.
func (r *Roster) WithRevocations(f func(*custody.Revocations) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return f(&r.revoked)
}
