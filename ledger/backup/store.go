package backup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
)

// Limits on a store, for all entries together.
const (
	MaxStored      = 8 * MaxPages
	maxStoredBytes = 512 << 20
)

// ErrLimit is in the error for a page that is refused.
var ErrLimit = errors.New("the backup is over a limit")

// A Name is a page's place in a store.
type Name struct {
	Entry  peer.ID `json:"entry"`
	Number int     `json:"number"`
}

// IsValid reports whether an entry can have a page of that number.
func (n Name) IsValid() bool { return n.Number >= 0 && n.Number < MaxPages }

// A Listed page is one that a store has.
type Listed struct {
	Name
	Digest common.Hash `json:"digest"`
}

// A Listing is the pages that were written after some moment.
type Listing struct {
	Pages []Listed `json:"pages"`
	// Until is the moment to ask from next time.
	Until int64 `json:"until"`
}

// A Store keeps entries' pages, one a file. It cannot tell a damaged one: the entry can, and writes it again.
// It is safe for concurrent use.
type Store struct {
	dir string

	mu    sync.Mutex
	pages map[Name]storedPage
	bytes int
	// moment counts writes. It starts at the time, so that it also rises from one run to the next.
	moment int64
}

type storedPage struct {
	digest common.Hash
	bytes  int
	moment int64
}

// OpenStore reads a folder, which need not exist.
func OpenStore(dir string, now time.Time) *Store {
	s := &Store{dir: dir, pages: map[Name]storedPage{}, moment: now.UnixMicro()}
	files, _ := os.ReadDir(dir) // Entries write again what is not listed.
	for _, file := range files {
		entry, number, _ := strings.Cut(file.Name(), ".")
		var name Name
		var entryErr, numberErr error
		name.Entry, entryErr = peer.Decode(entry)
		name.Number, numberErr = strconv.Atoi(number)
		if entryErr == nil && numberErr == nil && len(s.pages) < MaxStored {
			s.note(name, s.Read(name))
		}
	}
	return s
}

func (s *Store) path(name Name) string {
	return filepath.Join(s.dir, fmt.Sprintf("%s.%d", name.Entry, name.Number))
}

func (s *Store) note(name Name, sealed []byte) {
	s.moment++
	s.bytes += len(sealed) - s.pages[name].bytes
	s.pages[name] = storedPage{digest: Digest(sealed), bytes: len(sealed), moment: s.moment}
}

// List returns the pages written since a moment, or all of them if that is zero or unknown.
func (s *Store) List(since int64) Listing {
	s.mu.Lock()
	defer s.mu.Unlock()
	listing := Listing{Until: s.moment}
	for name, page := range s.pages {
		if page.moment > since || since > s.moment {
			listing.Pages = append(listing.Pages, Listed{name, page.digest})
		}
	}
	return listing
}

// Read returns nothing for a page that is missing or beyond use.
func (s *Store) Read(name Name) []byte {
	sealed, err := os.ReadFile(s.path(name))
	if err != nil || len(sealed) > MaxPageBytes {
		return nil
	}
	return sealed
}

// Write returns once the page is on disk.
func (s *Store) Write(name Name, sealed []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	before, replaces := s.pages[name]
	switch {
	case !name.IsValid() || len(sealed) > MaxPageBytes:
		return fmt.Errorf("%w: an entry may keep %d pages of %d KiB", ErrLimit, MaxPages, MaxPageBytes>>10)
	case !replaces && len(s.pages) >= MaxStored, s.bytes+len(sealed)-before.bytes > maxStoredBytes:
		return fmt.Errorf("%w: a holder keeps %d pages and %d MiB for all entries", ErrLimit, MaxStored, maxStoredBytes>>20)
	}
	if err := errors.Join(os.MkdirAll(s.dir, 0o700), atomicfile.Write(s.path(name), sealed, 0o600)); err != nil {
		return err
	}
	s.note(name, sealed)
	return nil
}
