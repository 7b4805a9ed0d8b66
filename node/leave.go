package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/approvals"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/node/control"
)

const (
	askTimeout = 10 * time.Second // for all the entries together
	// A request that has waited longer was left by a command that was killed, and its user may have thought again.
	leaveRequestLife = time.Minute
	leaveDrain       = time.Minute
)

// A leaveRequest is a file in the folder, so that only someone who could erase the folder can make its peer leave.
type leaveRequest struct {
	Asked   time.Time `json:"asked"`
	Force   bool      `json:"force,omitempty"`
	Refusal string    `json:"refusal,omitempty"`
}

// Leave retires the holder in a folder, running or not, and erases its shard, ports and pieces of tuned versions. A running one
// finishes its sessions first. Unless forced, it refuses while the ring cannot do without that holder.
func Leave(ctx context.Context, dir string, force bool) error {
	d := folder.Dir(dir)
	self, err := d.Membership()
	if err != nil {
		return err
	}
	if self.IsClient() {
		return fmt.Errorf("%s is a client's folder, which holds no stage; give --dir a holder's", dir)
	}
	unlock, err := d.Lock(ctx, 0)
	if errors.Is(err, folder.ErrInUse) {
		unlock, err = askRunning(ctx, d, force)
	}
	if err != nil {
		return err
	}
	if !d.IsRetired() && !force {
		err = askAsStopped(ctx, d, self)
	}
	if err == nil {
		err = d.Retire()
	}
	if err == nil {
		err = d.Erase()
	}
	return errors.Join(err, unlock())
}

// askRunning returns with the folder's lock once the peer has left, or has stopped for any other reason.
func askRunning(ctx context.Context, d folder.Dir, force bool) (unlock func() error, err error) {
	request := leaveRequest{Asked: time.Now(), Force: force}
	if err := d.Write(folder.LeaveRequest, request); err != nil {
		return nil, fmt.Errorf("cannot ask the running peer to leave (%w); stop it, and run this again", err)
	}
	defer func() { _ = os.Remove(d.Path(folder.LeaveRequest)) }()
	for {
		if unlock, err = d.Lock(ctx, 100*time.Millisecond); !errors.Is(err, folder.ErrInUse) {
			return unlock, err
		}
		var reply leaveRequest
		patience := leaveRequestLife + askTimeout
		if d.IsRetired() {
			patience += 2 * leaveDrain
		} else if d.Read(folder.LeaveRequest, &reply) == nil && reply.Refusal != "" {
			return nil, errors.New(printable.Line(reply.Refusal))
		}
		if time.Since(request.Asked) > patience {
			return nil, fmt.Errorf("the peer in %s does not answer; stop it, and run this again", d)
		}
	}
}

func askAsStopped(ctx context.Context, d folder.Dir, self folder.Membership) error {
	book, err := p2p.OpenBook(d)
	if err != nil {
		return err
	}
	if at := findRunningCopy(ctx, d, self.ID, book, p2p.DefaultListen(self.ID, book)); at != nil { // The entries would take it for the one that leaves.
		return fmt.Errorf("another copy of this folder is running, at %s; run `peernode leave` in that one, or pass --force to erase only this one", at)
	}
	host, err := p2p.New(p2p.Config{Key: self.Key, Book: book})
	if err != nil {
		return err
	}
	members, err := roster.Open(d, self, host, nil)
	if err == nil {
		if err = mayLeave(ctx, d, self, host, members); err == nil {
			resign(ctx, self, host, members)
		}
	} else if errors.Is(err, custody.ErrRevoked) {
		err = nil
	}
	return errors.Join(err, host.Close())
}

// mayLeave asks the entries. A holder needs the word of all that answer, so that two who leave at once meet at one of them.
// An entry needs only one other that can take its place.
func mayLeave(ctx context.Context, d folder.Dir, self folder.Membership, host *p2p.Host, members *roster.Roster) error {
	shares, _ := os.ReadDir(d.Path(folder.Shares))
	ports, _ := os.ReadDir(d.Path(folder.Links))
	// A founder is needed before it has any links, since nobody else can found its stage.
	if !slices.ContainsFunc([]folder.Name{folder.Shard, folder.Revised, folder.Rounds, folder.Founding}, d.Has) && len(shares) == 0 &&
		!slices.ContainsFunc(ports, func(f os.DirEntry) bool { return filepath.Ext(f.Name()) == ".port" }) {
		return nil // It never finished joining.
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	entries := slices.DeleteFunc(host.Book.Entries(), func(id peer.ID) bool { return id == self.ID || members.IsRevoked(id) })
	answers := make([]error, len(entries))
	var asking sync.WaitGroup
	for i, id := range entries {
		asking.Go(func() {
			if _, answers[i] = members.GreetEntry(ctx, id); answers[i] == nil {
				_, answers[i] = control.Departure().Do(ctx, host, id, struct{}{})
			}
		})
	}
	asking.Wait()
	agreed := slices.Contains(answers, nil)
	refusal := slices.IndexFunc(answers, func(err error) bool { return wire.CodeOf(err) != "" })
	switch {
	case members.Revoked(self.Member), agreed && (refusal < 0 || self.IsEntry()):
		return nil
	case refusal >= 0:
		return fmt.Errorf("this peer is still needed: %w", answers[refusal])
	case self.IsEntry():
		return errors.New("this peer is still needed: no other entry answers, so stage 0 would be left without a holder; " +
			"run `peernode invite --stage 0`, and leave once that entry serves")
	}
	return fmt.Errorf("no entry answers to say whether %s has another holder; try again when one runs, or pass --force if the model is no longer served", self.Manifest.StageName(self.Stage))
}

// awaitLeave answers `peernode leave`. Close erases the folder, once nothing has its files open.
func (n *Node) awaitLeave() {
	for backoff.Sleep(n.ctx, cmp.Or(n.config.Hooks.StatusPeriod, statusPeriod), nil) {
		var request leaveRequest
		if n.dir.Read(folder.LeaveRequest, &request) != nil || request.Refusal != "" || time.Since(request.Asked).Abs() > leaveRequestLife {
			continue
		}
		if err := n.retire(request.Force); err != nil {
			request.Refusal = err.Error()
			_ = n.dir.Write(folder.LeaveRequest, request) // If it cannot be told, the command gives up in time.
			continue
		}
		n.config.Log.Info("leaving for good, once its sessions have finished")
		if !request.Force { // Its seat has another holder for the answers in progress.
			n.leaveSeat()
		}
		draining, cancel := context.WithTimeout(n.ctx, leaveDrain)
		n.Drain(draining)
		cancel()
		n.leaveSeat()
		n.stop(nil)
	}
}

func (n *Node) retire(force bool) (err error) {
	if e := n.parts().entry; e != nil {
		e.SetLeaving(true)
		defer func() { e.SetLeaving(err == nil) }()
	}
	if !force {
		if err := mayLeave(n.ctx, n.dir, n.self, n.host, n.members); err != nil {
			return err
		}
	}
	if !n.dir.Has(folder.LeaveRequest) {
		return context.Canceled // The command was interrupted meanwhile.
	}
	if err = n.dir.Retire(); err == nil {
		resign(n.ctx, n.self, n.host, n.members)
	}
	return err
}

// resign gives up a vote. If no entry hears of it, the stage's other holders are told how to drop this one.
func resign(ctx context.Context, self folder.Membership, host *p2p.Host, members *roster.Roster) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	_ = approvals.Resign(ctx, host, self, members.Connected(custody.Member.IsEntry))
}

func (n *Node) eraseIfRetired() error {
	if !n.dir.IsRetired() {
		return nil
	}
	return n.dir.Erase()
}
