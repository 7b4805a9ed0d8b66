package join

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// ServeInvites has an entry redeem the invites that name it. Each binding is a file of its own, saved before the grant is sent.
// So is a client's credit, by enrol, which gets its new grant and any that this replaces.
func ServeInvites(h host.Host, dir folder.Dir, self folder.Membership, members *roster.Roster, enrol func(...custody.Member) error, log *slog.Logger) error {
	saved, err := Bindings(dir)
	if err != nil {
		return err
	}
	admission := custody.NewAdmission(self.Manifest, self.Key, saved)
	save := func(binding custody.Binding) error {
		if err := saveBinding(dir, binding); err != nil {
			log.Error("cannot admit a peer", "error", err)
			return errors.New("the entry cannot write to its disk; the invite is not used up, so try again later")
		}
		if binding.Stage == custody.NoStage {
			log.Info("admitted a client", "peer", binding.Subject)
		} else {
			log.Info("admitted a peer", "peer", binding.Subject, "holds", self.Manifest.StageName(binding.Stage))
		}
		return nil
	}
	redeem := func(from peer.ID, asked redemption) (custody.Grant, error) {
		var grants []custody.Member
		if asked.Earlier != nil {
			earlier, err := members.Check(custody.Credential{Grant: *asked.Earlier})
			switch {
			case errors.Is(err, custody.ErrRevoked): // It brings no credit. Redeem refuses a key that is itself revoked.
			case err != nil || earlier.ID != from || !earlier.IsClient():
				return custody.Grant{}, cmp.Or(err, errors.New("the earlier grant is not this client's; join with a new --dir"))
			default:
				grants = append(grants, earlier.Member)
			}
		}
		grant, err := admission.Redeem(asked.Application, from, time.Now(), members.Revoked, save)
		if err != nil {
			return grant, err
		}
		member, err := grant.Verify(self.Manifest)
		if err != nil || !member.IsClient() {
			return grant, err
		}
		return grant, enrol(append(grants, member)...)
	}
	var mu sync.Mutex
	redeemCall.Serve(h, nil, func(_ context.Context, from peer.ID, asked redemption) (custody.Grant, error) {
		mu.Lock()
		defer mu.Unlock()
		grant, err := redeem(from, asked)
		if err != nil {
			return custody.Grant{}, wire.Refuse(wire.Denied, "%v", err)
		}
		return grant, nil
	})
	return nil
}
