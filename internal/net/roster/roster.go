// Package roster is one member's knowledge of the others: who has shown which credential, and who is revoked.
package roster

import (
	"context"
	"crypto/rand"
	"maps"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/singleflight"

	"github.com/gimbal/gimbal/internal/member/attest"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// Peers that are no longer connected are forgotten this often, so the limit on connections bounds the roster too.
const sweepPeriod = time.Minute

type acquaintance struct {
	credential custody.Credential
	standing   custody.Standing
	met        time.Time
}

// A Roster is safe for concurrent use.
type Roster struct {
	self   folder.Membership
	dir    folder.Dir
	host   *p2p.Host
	runKey crypto.PrivKey
	runID  peer.ID

	verifier   attest.Verifier
	challenges singleflight.Group

	mu       sync.Mutex
	known    map[peer.ID]acquaintance // this peer too
	attested map[peer.ID]time.Time    // when each was last challenged and passed
	swept    time.Time
	revoked  custody.Revocations
	watchers []func()
	onMeet   func(custody.Member)

	saving sync.Mutex
	saved  int // revocations on disk
}

// Open reads the folder's revocations. A holder's roster also answers other peers.
// Attestation reports are checked against roots, or against AMD's and Intel's if it is nil.
func Open(dir folder.Dir, self folder.Membership, h *p2p.Host, roots *attest.Roots) (_ *Roster, err error) {
	r := &Roster{self: self, dir: dir, host: h, known: map[peer.ID]acquaintance{
		self.ID: {credential: custody.Credential{Grant: self.Grant}, standing: custody.Standing{Member: self.Member}},
	}}
	r.verifier, r.attested = attest.Verifier{Manifest: self.Manifest, Roots: roots}, map[peer.ID]time.Time{}
	if r.runKey, _, err = crypto.GenerateEd25519Key(rand.Reader); err != nil {
		return nil, err
	}
	if r.runID, err = peer.IDFromPrivateKey(r.runKey); err != nil {
		return nil, err
	}
	if err := r.loadRevocations(); err != nil {
		return nil, err
	}
	if r.followGrant(); r.isShownRevoked() {
		return nil, custody.ErrRevoked
	}
	if !self.IsClient() {
		helloCall.Serve(h, nil, r.answerHello)
		syncCall.Serve(h, r.mayShareRevocations, r.answerSync)
	}
	return r, nil
}

// Watch calls f, which must not block, after each new revocation, entry, or lease of this peer's.
func (r *Roster) Watch(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watchers = append(r.watchers, f)
}

// OnMeet calls f, which must not block, whenever a peer shows its credential.
func (r *Roster) OnMeet(f func(custody.Member)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.onMeet = f
}

func (r *Roster) notify() {
	r.mu.Lock()
	watchers := r.watchers
	r.mu.Unlock()
	for _, f := range watchers {
		f()
	}
}

func (r *Roster) record(credential custody.Credential, standing custody.Standing) custody.Standing {
	id := standing.ID
	r.mu.Lock()
	r.sweep()
	before, seen := r.known[id]
	// Several entries lease to one holder, and a copy of its folder may show no lease at all.
	outlasts := before.standing.LeaseEnds.After(standing.LeaseEnds) || r.unproven(standing.Issuer) && time.Now().Before(before.standing.LeaseEnds)
	keep := seen && before.standing.Member == standing.Member && outlasts &&
		!r.revoked.Covers(before.standing.Issuer) && !r.unproven(before.standing.Issuer)
	if keep {
		credential, standing = before.credential, before.standing
	}
	r.known[id] = acquaintance{credential, standing, time.Now()}
	onMeet := r.onMeet
	r.mu.Unlock()
	if onMeet != nil {
		onMeet(standing.Member)
	}
	if id != r.self.ID && !standing.IsClient() {
		r.host.Remember(id)
	}
	if standing.IsEntry() && id != r.self.ID && !seen {
		r.host.Book.AddEntry(id)
		r.notify()
	}
	return standing
}

func (r *Roster) sweep() {
	if time.Since(r.swept) < sweepPeriod {
		return
	}
	r.swept = time.Now()
	maps.DeleteFunc(r.attested, func(_ peer.ID, at time.Time) bool { return time.Since(at) > r.self.Manifest.Lease })
	for id, other := range r.known {
		if id != r.self.ID && time.Since(other.met) > sweepPeriod && !r.host.IsConnected(id) {
			delete(r.known, id)
		}
	}
}

// Standing returns what a peer has proved, or a refusal for it.
func (r *Roster) Standing(id peer.ID) (custody.Standing, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	other, ok := r.known[id]
	switch {
	case !ok:
		return custody.Standing{}, wire.Refuse(wire.Denied, "this peer has shown no grant; join with an invite")
	case r.revoked.Covers(other.standing.Member):
		return other.standing, wire.Refuse(wire.Denied, "%v", custody.ErrRevoked)
	}
	return other.standing, nil
}

// Guard admits the members for which allow is true; who names them in the refusal.
func (r *Roster) Guard(who string, allow func(custody.Member) bool) wire.Guard {
	return func(_ context.Context, from peer.ID) error {
		standing, err := r.Standing(from)
		if err == nil && !allow(standing.Member) {
			return wire.Refuse(wire.Denied, "this is only for %s", who)
		}
		return err
	}
}

// IsHolder reports whether a peer has proved that it holds some stage.
func (r *Roster) IsHolder(id peer.ID) bool {
	standing, err := r.Standing(id)
	return err == nil && !standing.IsClient()
}

// Member returns a peer's membership, if it has proved one that is not revoked.
func (r *Roster) Member(id peer.ID) (custody.Member, bool) {
	standing, err := r.Standing(id)
	return standing.Member, err == nil
}

// Connected returns the holders that are connected now and that match.
func (r *Roster) Connected(match func(custody.Member) bool) []peer.ID {
	var ids []peer.ID
	for _, id := range r.host.Network().Peers() {
		if standing, err := r.Standing(id); err == nil && !standing.IsClient() && match(standing.Member) {
			ids = append(ids, id)
		}
	}
	return ids
}

// Credential returns what a peer, or this one, last showed.
func (r *Roster) Credential(id peer.ID) custody.Credential {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.known[id].credential
}

// OwnCredential returns what this peer shows now.
func (r *Roster) OwnCredential() custody.Credential { return r.Credential(r.self.ID) }
