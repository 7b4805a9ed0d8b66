package join

import (
	"context"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
)

// ClientFolder returns the folder that a client uses when it is given dir. That is dir itself, unless dir is a holder's and there is no invite:
// then it is a client's folder inside it, which spends the holder's earnings and needs nothing of the holder's lock.
func ClientFolder(ctx context.Context, dir folder.Dir, invite string) (folder.Dir, error) {
	holder, err := dir.Membership()
	if err != nil || holder.IsClient() || invite != "" {
		return dir, nil // Enter says what is wrong.
	}
	if err := holder.MaySpend(); err != nil {
		return dir, fmt.Errorf("%s holds %s, and %w; chat from a folder of its own, with an invite made by `peernode invite --client`", dir, holder.Manifest.StageName(holder.Stage), err)
	}
	spender := dir.Spender()
	if _, err := spender.Membership(); err != nil {
		if err := delegate(ctx, holder, spender); err != nil {
			return dir, err
		}
	}
	return spender, shareEntries(dir, spender)
}

func delegate(ctx context.Context, holder folder.Membership, spender folder.Dir) (err error) {
	unlock, err := spender.TakeTurn(ctx, spender.Create)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unlock()) }()
	_, id, err := spender.Key()
	if err != nil {
		return err
	}
	grant, err := holder.Grant.Delegate(holder.Manifest, holder.Key, id)
	if err != nil {
		return err
	}
	if err := spender.Write(folder.Manifest, holder.Manifest.Signed); err != nil {
		return err
	}
	return spender.Write(folder.Grant, grant)
}

// shareEntries tells the client where the holder last found the entries.
func shareEntries(holder, spender folder.Dir) error {
	from, err := p2p.OpenBook(holder)
	if err != nil {
		return err
	}
	to, err := p2p.OpenBook(spender)
	if err != nil {
		return err
	}
	for _, entry := range from.Entries() {
		to.AddEntry(entry)
		to.Give(p2p.NewContact(entry, from.Addrs(func(id peer.ID) bool { return id == entry })))
	}
	return to.Save()
}
