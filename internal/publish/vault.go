package publish

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/transfer"
	"github.com/gimbal/gimbal/internal/train/versions"
	"github.com/gimbal/gimbal/routing/dht"
	"github.com/gimbal/gimbal/transform"
)

// A Rescue is what a recovery did for one version.
type Rescue struct {
	Name string
	// These are stages. Restored ones have their pieces again, Offline ones have no holder to take theirs, and Lost ones have no sound copy.
	Restored, Offline, Lost []int
	// Spoilers gave copies that are not of their pieces.
	Spoilers []peer.ID
}

// A vault is the ring's sealed copies, with the key that opens them.
type vault struct {
	*Publisher
	key       versions.EscrowKey
	catalogue *versions.Catalogue
	// keepers are the holders that answer, entries first.
	keepers []dht.Holder
	// thorough looks at every stage and every copy, and not only for what the new founders need.
	thorough bool
}

func (p *Publisher) signRecoveryKey(seed *transform.Secret) (key versions.EscrowKey, statement signed.Value[versions.RecoveryKey], err error) {
	if key, err = versions.NewEscrowKey(seed); err == nil {
		statement, err = signed.Sign(p.key, versions.RecoveryKey{Model: p.Manifest.CID, Key: key.Public()})
	}
	return key, statement, err
}

// giveRecoveryKey writes it for the publisher and the founders, if there is to be a recovery file. Other holders learn it from them.
func (p *Publisher) giveRecoveryKey(o Options, founders []*founder, seed *transform.Secret) error {
	if o.Recovery == "" {
		return nil
	}
	_, statement, err := p.signRecoveryKey(seed)
	if err != nil {
		return err
	}
	for _, f := range founders {
		err = errors.Join(err, f.dir.Write(folder.RecoveryKey, statement))
	}
	return errors.Join(err, p.dir.Write(folder.RecoveryKey, statement))
}

// openVault also gives the ring the recovery key, which it lacks if it was published before there was one.
func (p *Publisher) openVault(ctx context.Context, seed *transform.Secret, holders []dht.Holder, r Recovery) (*vault, error) {
	key, statement, err := p.signRecoveryKey(seed)
	if err != nil {
		return nil, err
	}
	if err := p.dir.Write(folder.RecoveryKey, statement); err != nil {
		return nil, err
	}
	v := &vault{Publisher: p, key: key, thorough: r.Versions}
	if v.catalogue, err = p.loadVersions(); err != nil {
		return nil, err
	}
	if v.keepers = p.tell(ctx, v.catalogue, holders); len(v.keepers) == 0 && r.Versions && len(r.Stages) == 0 {
		return nil, errNoPeer
	}
	slices.SortFunc(v.keepers, func(a, b dht.Holder) int { return a.Stage - b.Stage })
	return v, v.catalogue.Save(p.dir)
}

// rescue gives the founders among ends the versions and their pieces, and the revocations that stop some of them.
func (v *vault) rescue(ctx context.Context, ends map[int]endpoint) (rescues []Rescue, err error) {
	founders := map[int]*founder{}
	for stage, end := range ends {
		if f, ok := end.(*founder); ok {
			if v.Manifest.InRing(stage) {
				founders[stage] = f
			}
			if err := errors.Join(v.catalogue.Save(f.dir), f.dir.Write(folder.Revocations, v.book.Revocations)); err != nil {
				return nil, err
			}
		}
	}
	if len(founders) == 0 && !v.thorough {
		return nil, nil
	}
	if err := os.MkdirAll(v.dir.Path(folder.Sealed), 0o700); err != nil {
		return nil, err
	}
	wanted := map[string]bool{}
	for _, version := range v.catalogue.Stored() {
		r := Rescue{Name: version.Name}
		for stage, piece := range version.Pieces {
			if wanted[v.path(stage, piece)] = true; founders[stage] != nil || v.thorough {
				if err := v.rescuePiece(ctx, &r, stage, piece, founders[stage]); err != nil {
					return nil, err
				}
			}
		}
		rescues = append(rescues, r)
	}
	return rescues, errors.Join(ctx.Err(), v.prune(wanted))
}

// path is where the publisher's folder keeps a copy that it has opened, in case every stage is lost at once.
func (v *vault) path(stage int, piece manifest.Content) string {
	return filepath.Join(v.dir.Path(folder.Sealed), fmt.Sprintf("%d-%s", stage, piece.CID))
}

func (v *vault) prune(wanted map[string]bool) error {
	files, err := os.ReadDir(v.dir.Path(folder.Sealed))
	for _, file := range files {
		if path := filepath.Join(v.dir.Path(folder.Sealed), file.Name()); !wanted[path] {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}

func (v *vault) rescuePiece(ctx context.Context, r *Rescue, stage int, piece manifest.Content, f *founder) error {
	holders := slices.DeleteFunc(slices.Clone(v.keepers), func(h dht.Holder) bool { return h.Stage != stage })
	// A holder's own word that it has the piece counts only if its copy opens.
	sealers := map[peer.ID]bool{}
	for _, h := range holders {
		if _, err := versions.SealPiece(ctx, v.host, h.Member, piece); err == nil {
			if sealers[h.ID] = true; len(sealers) == maxSealers {
				break
			}
		}
	}
	data, spoilers, err := v.open(ctx, stage, piece)
	r.Spoilers = slices.Compact(slices.Sorted(slices.Values(append(r.Spoilers, spoilers...))))
	maps.DeleteFunc(sealers, func(id peer.ID, _ bool) bool { return slices.Contains(spoilers, id) })
	switch {
	case err != nil:
		return err
	case data == nil:
		r.Lost = append(r.Lost, stage)
	case f != nil:
		r.Restored = append(r.Restored, stage)
		return versions.WritePiece(f.dir, data)
	case len(sealers) > 0:
	case slices.ContainsFunc(holders, func(h dht.Holder) bool {
		return !slices.Contains(spoilers, h.ID) && versions.RestorePiece(ctx, v.host, h.ID, data) == nil
	}):
		r.Restored = append(r.Restored, stage)
	default:
		r.Offline = append(r.Offline, stage)
	}
	return nil
}

// So many of a stage's holders are asked for a new copy.
const maxSealers = 3

// open returns a piece, or nil if no copy of it is sound.
func (v *vault) open(ctx context.Context, stage int, piece manifest.Content) (data []byte, spoilers []peer.ID, err error) {
	path := v.path(stage, piece)
	if sealed, err := os.ReadFile(path); err == nil {
		data, _ = v.key.Open(stage, piece.CID, sealed) // A damaged one is replaced.
	}
	tried := map[string]bool{} // by what a download is checked against, since a keeper could give any CID
	for _, keeper := range v.keepers {
		if data != nil && !v.thorough {
			break
		}
		kept, _ := versions.ListCopies(ctx, v.host, keeper.ID, stage, piece) // Another may have it.
		for _, c := range kept {
			if tried[string(c.Sealed.ChunkHashes)] {
				continue
			}
			sealed, err := versions.FetchCopy(ctx, v.host, keeper.ID, c, path+".new")
			if errors.Is(err, transfer.ErrNoSponsor) {
				continue
			} else if err != nil {
				return nil, nil, err
			}
			opened, err := v.key.Open(stage, piece.CID, sealed)
			tried[string(c.Sealed.ChunkHashes)] = true
			switch {
			case err == nil:
				if err := atomicfile.Write(path, sealed, 0o600); err != nil {
					return nil, nil, err
				}
				data = opened
			case keeper.IsEntry() || keeper.ID == c.Sealer.ID: // Any other keeper could blame whom it liked.
				spoilers = append(spoilers, c.Sealer.ID)
			}
		}
	}
	return data, spoilers, nil
}
