package doctor

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/pbnjay/memory"

	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/clock"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/node"
)

const (
	// Entries are tried first.
	maxContacts    = p2p.MaxEntries + 8
	contactTimeout = 15 * time.Second
	// A rotation writes a port of f32 cells beside the old one, and several links may rotate at once.
	portBytesPerCell = 6 * 4
)

// Gather keeps no lock and changes nothing in the folder, so its peer may be running.
func Gather(ctx context.Context, path string) Facts {
	tiers := kernel.Supported()
	f := Facts{
		Folder: Folder{Path: path}, Disk: readDisk(path), Memory: Memory{Total: int64(memory.TotalMemory())},
		CPU: CPU{Cores: runtime.GOMAXPROCS(0), MachineCores: runtime.NumCPU(), Best: tiers[len(tiers)-1]},
	}
	f.CPU.Chosen, f.CPU.Err = kernel.Chosen()
	f.GPU = findGPU(ctx)
	readPressure(&f)
	dir := folder.Dir(path)
	self, err := readMembership(dir, &f.Folder)
	switch {
	case err != nil && isBlank(dir):
		f.Folder.NotJoined = err
	case err != nil:
		f.Folder.Damage = err
	case dir.IsRetired():
		f.Folder.Role, f.Folder.NotJoined = NoRole, folder.ErrRetired
	default:
		f.Folder.Damage = checkLists(dir, self, &f.Folder)
		if f.Folder.Role.holdsStage() {
			f.Folder.Damage = cmp.Or(readStage(ctx, dir, self, &f), f.Folder.Damage)
		} else if f.Folder.Role == Publisher {
			f.Folder.Damage = cmp.Or(publish.Check(dir), f.Folder.Damage)
		}
		f.Peers, err = contactPeers(ctx, dir, self.ID)
		f.Folder.Damage = cmp.Or(f.Folder.Damage, err, ledger.Check(path))
	}
	return f
}

// isBlank tells a folder that has not joined from one that cannot be read.
func isBlank(dir folder.Dir) bool {
	return !slices.ContainsFunc([]folder.Name{folder.Manifest, folder.Grant, folder.Book}, func(name folder.Name) bool {
		_, err := os.Stat(dir.Path(name))
		return !errors.Is(err, fs.ErrNotExist)
	})
}

func readMembership(dir folder.Dir, about *Folder) (self folder.Membership, err error) {
	role := Publisher
	if dir.Has(folder.Book) {
		if _, self.ID, err = dir.Key(); err == nil {
			self.Manifest, err = dir.Manifest()
		}
	} else if self, err = dir.Membership(); err == nil {
		role = Role(ledger.RoleOf(self.Member))
	}
	if err == nil {
		about.Role, about.Model, about.Stage, about.Lease = role, self.Manifest.Name, self.Stage, self.Manifest.Lease
	}
	return self, err
}

// readStage returns what is damaged.
func readStage(ctx context.Context, dir folder.Dir, self folder.Membership, f *Facts) error {
	m := self.Manifest
	width := int64(m.Config.Width)
	f.Memory.Least, f.Memory.Unlimited = node.Memory(m, self.Stage)
	if held, ok := m.Seat(self.Stage); ok {
		f.Folder.Seat = held.String()
		f.Disk.Download = shareRoom(dir, m, self.Stage)
	} else if len(m.Stages) > 1 {
		f.Disk.Ports = portBytesPerCell * width * width
	}
	var statusErr error
	f.Status, statusErr = node.ReadStatus(ctx, string(dir))
	return cmp.Or(checkDownloads(dir, self, &f.Disk), statusErr)
}

// shareRoom is the space that a seat still needs for two shares, which it has during each refresh.
func shareRoom(dir folder.Dir, m *manifest.Manifest, seat int) int64 {
	layout, err := blind.NewLayout(m.Config, m.Held(seat).Layers)
	if err != nil { // The peer says so as it starts.
		return 0
	}
	need := 2 * layout.Bytes()
	files, _ := os.ReadDir(dir.OfWeights(revisions.InForce(dir, m).Weights).Path(folder.Shares)) // A joiner has none.
	for _, file := range files {
		if info, err := file.Info(); err == nil {
			need -= info.Size()
		}
	}
	return max(need, 0)
}

// readDisk looks at the folder, or at the nearest one above it if it is yet to be made.
func readDisk(path string) (d Disk) {
	path = filepath.Clean(path)
	for _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && path != filepath.Dir(path); _, err = os.Stat(path) {
		path = filepath.Dir(path)
	}
	d.Free, d.Unknown = folder.Dir(path).Free()
	probe, err := os.CreateTemp(path, ".doctor-*")
	if err == nil {
		err = errors.Join(probe.Close(), os.Remove(probe.Name()))
	}
	if !folder.Dir(path).IsFull() { // That has a finding of its own.
		d.Unwritable = err
	}
	return d
}

// contactPeers dials with a new key: a second process with the folder's own would look like a clone.
func contactPeers(ctx context.Context, dir folder.Dir, self peer.ID) ([]Contact, error) {
	book, err := p2p.OpenBook(dir)
	if err != nil {
		return nil, err
	}
	entries := book.Entries()
	ids := slices.DeleteFunc(book.Peers(), func(id peer.ID) bool { return id == self })
	slices.SortStableFunc(ids, func(a, b peer.ID) int { return slices.Index(entries, b) - slices.Index(entries, a) })
	if ids = ids[:min(len(ids), maxContacts)]; len(ids) == 0 {
		return nil, nil
	}
	key, _, err := crypto.GenerateEd25519Key(rand.Reader)
	if err != nil {
		return nil, err
	}
	h, err := p2p.New(p2p.Config{Key: key, Book: book})
	if err != nil {
		return nil, err
	}
	defer func() { _ = h.Host.Close() }() // h.Close would save the book.
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	contacts := make([]Contact, len(ids))
	var asking sync.WaitGroup
	for i, id := range ids {
		asking.Go(func() {
			c := Contact{IsEntry: slices.Contains(entries, id), Err: h.Dial(ctx, id)}
			if c.Err == nil {
				if ahead, roundTrip, err := clock.Compare(ctx, h, id); err == nil {
					c.Ahead, c.RoundTrip = ahead, max(roundTrip, 1)
				} else if wire.CodeOf(err) == wire.Incompatible {
					c.Err = err
				}
			}
			contacts[i] = c
		})
	}
	asking.Wait()
	return contacts, nil
}
