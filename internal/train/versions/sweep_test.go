package versions

import (
	"log/slog"
	"os"
	"testing"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// A shelf is an entry's stores, which are swept only when the test says so.
type shelf struct {
	*Escrow
	t       *testing.T
	version Description
}

func newShelf(t *testing.T) *shelf {
	entry, dir := newDesk(t, "entry"), folder.Dir(t.TempDir())
	book, err := p2p.OpenBook(dir)
	must(t, err)
	host, err := p2p.New(p2p.Config{Key: entry.self.Key, Book: book})
	must(t, err)
	t.Cleanup(func() { must(t, host.Close()) })
	members, err := roster.Open(dir, entry.self, host, nil)
	must(t, err)
	s := &shelf{t: t, version: describe(entry.self.Manifest, "pirate", 1)}
	s.version.Run = "run"
	s.open(StoreConfig{Dir: dir, Self: entry.self, Host: host, Members: members, Versions: entry.Catalogue, Log: slog.New(slog.DiscardHandler)})
	return s
}

func (s *shelf) open(c StoreConfig) {
	pieces, err := OpenPieces(c)
	must(s.t, err)
	s.Escrow, err = OpenEscrow(pieces)
	must(s.t, err)
}

func (s *shelf) hear(d Description) {
	_, err := s.Versions.merge(News{Proofs: s.Versions.adopt(s.Self, []Proof{sign(s.t, tuner(s.t, "ada"), d)}, epoch)})
	must(s.t, err)
}

func (s *shelf) publish() { s.hear(s.version) }

func (s *shelf) remove() { s.hear(Description{Name: s.version.Name, Sequence: 2}) }

func (s *shelf) savePiece() {
	_, err := s.pieces.Put(s.t.Context(), Claim{Run: Run{tuner(s.t, "ada").ID, s.version.Run}}, make([]byte, s.version.Pieces[0].Bytes))
	must(s.t, err)
}

func (s *shelf) takeCopy(unpublished bool, meanwhile func()) error {
	data := []byte("sealed")
	c := SealedCopy{Piece: s.version.Pieces[1].CID, Sealer: Sealer{ID: s.Self.ID, Invite: s.Self.Invite, Stage: 1}, Sealed: manifest.DescribeBytes(data)}
	return s.add(s.t.Context(), c, unpublished, func(path string) error {
		meanwhile()
		return os.WriteFile(path, data, 0o600)
	})
}

func (s *shelf) sweepLeaves(pieces, copies int) {
	s.t.Helper()
	must(s.t, s.pieces.sweep())
	must(s.t, s.sweep())
	for name, want := range map[folder.Name]int{folder.Pieces: pieces, folder.Sealed: copies} {
		if files, _ := os.ReadDir(s.Dir.Path(name)); len(files) != want {
			s.t.Errorf("%s has %d files, and should have %d", name, len(files), want)
		}
	}
}

func TestFilesWaitForTheirVersionAndGoWithItThoughNoSweepSawIt(t *testing.T) {
	s := newShelf(t)
	s.savePiece()
	must(t, s.takeCopy(true, func() {}))
	s.sweepLeaves(1, 1)
	s.publish()
	s.remove()
	s.sweepLeaves(0, 0)
}

func TestFilesGoWithAVersionThatIsRemovedBeforeTheFirstSweep(t *testing.T) {
	s := newShelf(t)
	s.savePiece()
	s.publish()
	must(t, s.takeCopy(false, func() {}))
	s.sweepLeaves(1, 1)
	s.open(s.StoreConfig)
	s.remove()
	s.sweepLeaves(0, 0)
}

func TestAHolderThatWasLongAwayKeepsItsPieceUntilItHasHeardTheNews(t *testing.T) {
	s := newShelf(t)
	s.savePiece()
	s.pieces.runs[0].Touched = epoch.AddDate(-10, 0, 0)
	must(t, s.pieces.setRuns(s.pieces.runs))
	s.open(s.StoreConfig)
	s.sweepLeaves(1, 0)
}

func TestACopyThatComesTooLateIsNotKept(t *testing.T) {
	s := newShelf(t)
	s.publish()
	must(t, s.takeCopy(false, s.remove))
	s.sweepLeaves(0, 0)
	if err := s.takeCopy(false, func() { t.Error("the copy was fetched") }); wire.CodeOf(err) != wire.Unavailable {
		t.Errorf("after the removal, a copy gave %v", err)
	}
}
