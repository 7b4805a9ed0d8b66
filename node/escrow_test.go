package node_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/transfer"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/protocol"
	"github.com/gimbal/gimbal/internal/train/versions"
	"github.com/gimbal/gimbal/transform"
)

func withRecovery(o *swarm.Options) { o.Publish.Recovery = publish.RecoveryPath(o.Publish.Out) }

func (r *ring) sealed(name string) (stages []int) {
	var copies []versions.SealedCopy
	must(r.t, folder.Dir(r.Dir(name)).ReadIfPresent(folder.Copies, &copies))
	for _, c := range copies {
		stages = append(stages, c.Sealer.Stage)
	}
	return slices.Sorted(slices.Values(stages))
}

func (r *ring) checkCopies() (rescue publish.Rescue) {
	must(r.t, r.WithPublisher(r.t.Context(), func(p *publish.Publisher) error {
		return p.Recover(r.t.Context(), publish.Recovery{Versions: true, Report: func(got publish.Rescue) { rescue = got }})
	}))
	return rescue
}

func (r *ring) restart(name string, meanwhile func(folder.Dir) error) {
	must(r.t, errors.Join(r.Stop(name), meanwhile(folder.Dir(r.Dir(name)))))
	_, err := r.Run(r.t.Context(), name, "")
	must(r.t, errors.Join(err, r.WaitServing(r.t.Context())))
}

func TestSealedCopiesAreKeptBeforeARunEndsAndGoWithTheirVersion(t *testing.T) {
	r := startRing(t, 1, withRecovery)
	blocked := folder.Dir(r.Dir("stage-0")).Path(folder.Sealed)
	must(t, os.WriteFile(blocked, nil, 0o600))
	run, err := r.client.OpenTuning(t.Context(), protocol.Begin{Run: "run", Settings: train.Settings{Rank: 1, Window: 8}})
	must(t, err)
	if _, err = run.Save(true); err == nil || !strings.Contains(err.Error(), "no sealed copy") || strings.Contains(err.Error(), blocked) {
		t.Errorf("an entry that can store none gave %v", err)
	}
	run.Close()
	must(t, os.Remove(blocked))

	result, _ := tune(t, r.client, newJob(t, r.client, "pirate", 1), nil)
	all := []int{0, 1, 2}
	for _, p := range r.Peers() {
		if got := r.sealed(p.Name); !result.Sealed || !slices.Equal(got, all) {
			t.Errorf("%s has copies for stages %v", p.Name, got)
		}
	}

	// A new entry gets them, even of a stage that has no holder left.
	must(t, r.Stop("stage-1"))
	_, err = r.Join(t.Context(), "late", 0)
	must(t, err)
	r.eventually("the new entry has every stage's copy", func() bool { return slices.Equal(r.sealed("late"), all) })

	must(t, r.client.Remove(t.Context(), "pirate"))
	r.eventually("the copies have gone", func() bool {
		return !slices.ContainsFunc(r.Peers(), func(p *swarm.Peer) bool {
			files, _ := os.ReadDir(folder.Dir(r.Dir(p.Name)).Path(folder.Sealed))
			return len(files) > 0
		})
	})
}

func TestDamagedFilesOfVersionsAreMadeAgain(t *testing.T) {
	r := startRing(t, 1, withRecovery)
	result, _ := tune(t, r.client, newJob(t, r.client, "pirate", 1), nil)
	r.waitPieces(result.Version)
	r.restart("stage-0", func(dir folder.Dir) (err error) {
		for _, name := range []folder.Name{folder.Versions, folder.RecoveryKey, folder.Runs, folder.Copies} {
			err = errors.Join(err, os.WriteFile(dir.Path(name), []byte("[{"), 0o600))
		}
		return err
	})
	r.waitPieces(result.Version)
	r.eventually("the entry has every stage's copy", func() bool { return slices.Equal(r.sealed("stage-0"), []int{0, 1, 2}) })

	var files []string
	r.restart("stage-0", func(dir folder.Dir) (err error) {
		files, err = filepath.Glob(filepath.Join(dir.Path(folder.Sealed), "*"))
		for _, path := range files {
			err = errors.Join(err, os.Truncate(path, 3))
		}
		return err
	})
	r.eventually("the entry's copies are whole", func() bool {
		var copies []versions.SealedCopy
		dir := folder.Dir(r.Dir("stage-0"))
		return dir.Read(folder.Copies, &copies) == nil && len(copies) == len(files) && !slices.ContainsFunc(copies, func(c versions.SealedCopy) bool {
			return transfer.Check(filepath.Join(dir.Path(folder.Sealed), c.Sealed.CID.String()), c.Sealed) != nil
		})
	})
}

func TestAHolderThatSealsRubbishIsNamedAndAnothersCopyServes(t *testing.T) {
	r := startRing(t, 1, withRecovery)
	key, _, err := folder.Dir(r.Dir("publisher")).Key()
	wrong, keyErr := versions.NewEscrowKey(&transform.Secret{1})
	must(t, errors.Join(err, keyErr))
	statement, err := signed.Sign(key, versions.RecoveryKey{Model: r.Manifest.CID, Key: wrong.Public()})
	must(t, err)
	r.restart("stage-1", func(dir folder.Dir) error { return dir.Write(folder.RecoveryKey, statement) })
	cheat, err := peer.Decode(r.Peer("stage-1").ID)
	must(t, err)
	result, _ := tune(t, r.client, newJob(t, r.client, "pirate", 1), nil)
	if got := r.checkCopies(); !slices.Equal(got.Spoilers, []peer.ID{cheat}) || !slices.Equal(got.Lost, []int{1}) {
		t.Errorf("got %+v", got)
	}

	_, err = r.Join(t.Context(), "honest", 1)
	must(t, err)
	r.eventually("the entry has a second copy", func() bool { return slices.Equal(r.sealed("stage-0"), []int{0, 1, 1, 2}) })
	must(t, errors.Join(r.Stop("stage-1"), r.Stop("honest")))
	must(t, r.WithPublisher(t.Context(), func(p *publish.Publisher) error {
		return p.Recover(t.Context(), publish.Recovery{Stages: []int{1}, Out: r.Dir("new")})
	}))
	if got := r.pieces(filepath.Join("new", "stage-1")); !slices.Equal(got, []string{result.Version.Pieces[1].CID.String()}) {
		t.Errorf("the new founder has %v", got)
	}
}

func TestAnUnfinishedRunHoldsItsName(t *testing.T) {
	r := startRing(t, 1, nil)
	other, err := r.Client(t.Context(), "other")
	must(t, err)
	defer func() { must(t, other.Close()) }()
	job := newJob(t, r.client, "pirate", 6)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	if _, err := r.client.Tune(ctx, job, func(client.TuningEvent) { interrupt() }); err == nil {
		t.Fatal("the run was not interrupted")
	}
	if _, err := other.Resolve(t.Context(), "pirate"); err == nil || !strings.Contains(err.Error(), "not finished") {
		t.Errorf("the name gives %v", err)
	}
	// This skips the client's own check, as a changed program would.
	if _, err := other.Publish(t.Context(), versions.Description{Name: "pirate", Run: "mine"}); err == nil || !strings.Contains(err.Error(), "belongs to client") {
		t.Errorf("another tuner got %v", err)
	}
	tune(t, r.client, job, nil)
}
