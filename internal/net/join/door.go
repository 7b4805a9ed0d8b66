package join

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// ServeManifest gives the manifest to anyone who knows its CID.
func ServeManifest(h host.Host, m *manifest.Manifest) {
	manifestCall.Serve(h, nil, func(_ context.Context, _ peer.ID, request manifestRequest) (signed.Value[manifest.Description], error) {
		if !request.Model.Equals(m.CID) {
			return signed.Value[manifest.Description]{}, wire.Refuse(wire.Invalid, "this peer serves another model; ask its publisher for an invite")
		}
		return m.Signed, nil
	})
}

// ServeInvites has an entry redeem the invites that name it. Each binding is a file of its own, saved before the grant is sent.
func ServeInvites(h host.Host, dir folder.Dir, self folder.Membership, members *roster.Roster, log *slog.Logger) error {
	saved, err := loadBindings(dir)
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
			log.Info("admitted a peer", "peer", binding.Subject, "stage", binding.Stage)
		}
		return nil
	}
	var mu sync.Mutex
	redeemCall.Serve(h, nil, func(_ context.Context, from peer.ID, application custody.Application) (custody.Grant, error) {
		mu.Lock()
		defer mu.Unlock()
		grant, err := admission.Redeem(application, from, time.Now(), members.Revoked, save)
		if err != nil {
			return grant, wire.Refuse(wire.Denied, "%v", err)
		}
		return grant, nil
	})
	return nil
}
