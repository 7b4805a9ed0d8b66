package roster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/wire"
)

type greeting struct {
	Credential custody.Credential `json:"credential"`
	// Revoked, in a reply, proves to the caller that it is no longer a member.
	Revoked []signed.Value[custody.Revocation] `json:"revoked,omitempty"`
}

var helloCall = wire.Call[greeting, greeting]{
	Protocol: wire.ID("hello"), MaxRequest: 16 << 10, MaxReply: 16 << 10,
	Timeout: 10 * time.Second, Rate: wire.Rate{PerSecond: 20, Burst: 100},
}

// Greet connects to a holder and exchanges credentials. A peer does this before it uses any other protocol.
func (r *Roster) Greet(ctx context.Context, id peer.ID) (custody.Standing, error) {
	if err := r.host.Dial(ctx, id); err != nil {
		return custody.Standing{}, err
	}
	r.followGrant()
	shown := r.OwnCredential()
	reply, err := helloCall.Do(ctx, r.host, id, greeting{Credential: shown})
	if err != nil {
		return custody.Standing{}, fmt.Errorf("greeting peer %s: %w", p2p.Short(id), err)
	}
	saveErr := r.Accept(reply.Revoked)
	if r.isShownRevoked() {
		r.followGrant()
	}
	if r.isShownRevoked() {
		return custody.Standing{}, errors.Join(custody.ErrRevoked, saveErr)
	}
	if len(reply.Revoked) > 0 && !slices.Equal(shown.Grant.Invite.Payload, r.OwnCredential().Grant.Invite.Payload) { // A client has another invite.
		return r.Greet(ctx, id)
	}
	standing, err := r.meet(ctx, id, reply.Credential)
	if errors.Is(err, custody.ErrRevoked) {
		err = fmt.Errorf("peer %s has been revoked", p2p.Short(id))
	}
	// Our lease was renewed during the greeting. Renew showed it only to peers already greeted, so this one must be greeted again.
	if err == nil && shown.Tenancy != r.OwnCredential().Tenancy {
		return r.Greet(ctx, id)
	}
	return standing, err
}

// GreetEntry is Greet for a peer that must be an entry.
func (r *Roster) GreetEntry(ctx context.Context, id peer.ID) (custody.Standing, error) {
	standing, err := r.Greet(ctx, id)
	if err == nil && !standing.IsEntry() {
		err = fmt.Errorf("peer %s is not an entry", p2p.Short(id))
	}
	return standing, err
}

func (r *Roster) answerHello(ctx context.Context, from peer.ID, request greeting) (greeting, error) {
	standing, err := r.meet(ctx, from, request.Credential)
	if errors.Is(err, custody.ErrRevoked) {
		r.mu.Lock()
		defer r.mu.Unlock()
		return greeting{Revoked: r.revoked.Proof(standing.Member)}, nil
	}
	if err != nil {
		return greeting{}, wire.Refuse(wire.Denied, "%v", err)
	}
	return greeting{Credential: r.OwnCredential()}, nil
}

// Check verifies a credential, whoever brought it.
func (r *Roster) Check(credential custody.Credential) (custody.Standing, error) {
	standing, err := credential.Verify(r.self.Manifest)
	if err == nil && r.Revoked(standing.Member) {
		err = custody.ErrRevoked
	}
	return standing, err
}

func (r *Roster) meet(ctx context.Context, id peer.ID, credential custody.Credential) (custody.Standing, error) {
	standing, err := r.Admit(ctx, id, credential)
	if err != nil {
		return standing, err
	}
	return r.record(credential, standing), nil
}

// Admit verifies a credential that a peer shows as its own, and a recent report if it needs one.
func (r *Roster) Admit(ctx context.Context, id peer.ID, credential custody.Credential) (custody.Standing, error) {
	standing, err := r.Check(credential)
	if err != nil {
		return standing, err
	}
	if standing.ID != id {
		return standing, errors.New("the grant is another key's")
	}
	return standing, r.requireReport(ctx, standing.Member)
}
