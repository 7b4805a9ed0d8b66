package join

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/internal/net/transfer"
)

// refetchManifest replaces a lost or damaged manifest with the one that the folder's grant names, from any known peer.
func refetchManifest(ctx context.Context, dir folder.Dir, book *p2p.Book, request Request) (err error) {
	var grant custody.Grant
	if err := dir.Read(folder.Grant, &grant); err != nil {
		return err
	}
	publisher := grant.Invite.Signer
	invite, err := grant.Invite.Open(publisher)
	if err != nil {
		return err
	}
	key, _, err := dir.Key()
	if err != nil {
		return err
	}
	given, _ := p2p.ParsePeers(request.Peers, invite.Entry) // enter reports a bad one.
	h, err := p2p.New(p2p.Config{Key: key, Book: book, Transports: request.Transports})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.Close()) }()
	sources := book.Peers()
	for _, contact := range given {
		h.Learn(contact)
		sources = append(sources, contact.ID)
	}
	if m := askAll(ctx, h, sources, invite.Model, publisher); m != nil {
		return dir.Write(folder.Manifest, m.Signed)
	}
	return errors.New("no known peer has it")
}

// heldStage returns the stage of a folder that has a grant, or that has lost its grant and kept its shard.
func heldStage(dir folder.Dir, m *manifest.Manifest) (stage int, holds bool) {
	if held, err := dir.Membership(); err == nil {
		return held.Stage, !held.IsClient()
	}
	known := []*revision.Revision{revision.Founding(m)}
	if state, err := revisions.Read(dir, m); err == nil {
		known = state.All()
	}
	for _, r := range known {
		for stage, shard := range r.Shards {
			if transfer.Check(dir.Path(folder.ShardOf(r)), shard) == nil {
				return stage, true
			}
		}
	}
	return 0, false
}

func errOtherStage(dir folder.Dir, m *manifest.Manifest, stage int) error {
	return fmt.Errorf("%s holds %s and keeps it for good, but this invite is for another; join with a new --dir", dir, m.StageName(stage))
}

// bindHere is how an entry that has lost its grant redeems an invite that names itself.
func bindHere(dir folder.Dir, m *manifest.Manifest, key crypto.PrivKey, id peer.ID, application custody.Application) (custody.Grant, error) {
	saved, err := Bindings(dir)
	if err != nil {
		return custody.Grant{}, err
	}
	isRevoked := func(custody.Member) bool { return false } // The roster refuses a revoked grant as it opens.
	return custody.NewAdmission(m, key, saved).Redeem(application, id, time.Now(), isRevoked, func(b custody.Binding) error { return saveBinding(dir, b) })
}
