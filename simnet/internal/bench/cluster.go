// Package bench times a ring whose peers are separate processes.
package bench

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/gimbal/gimbal/internal/backoff"
	"github.com/gimbal/gimbal/internal/client"
	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/publisher"
	"github.com/gimbal/gimbal/node"
)

const startPatience = 3 * time.Minute

// A Cluster is a publication's peers, each in a process of its own on loopback, with default settings. One goroutine uses it.
type Cluster struct {
	out      string
	peernode []string
	running  map[string]*exec.Cmd
}

// NewCluster starts nothing. peernode is the command, to which "serve" and its flags are added.
func NewCluster(out string, peernode []string) *Cluster {
	return &Cluster{out: out, peernode: peernode, running: map[string]*exec.Cmd{}}
}

func (c *Cluster) dir(name string) string { return filepath.Join(c.out, name) }

// Start runs the peer in a folder, and waits until it listens.
func (c *Cluster) Start(ctx context.Context, name string, flags ...string) error {
	log, err := os.Create(c.dir(name) + ".log")
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	args := slices.Concat(c.peernode[1:], []string{"serve", "--dir", c.dir(name), "--listen", "/ip4/127.0.0.1/tcp/0"}, flags)
	for _, addr := range c.entryAddrs(ctx) {
		args = append(args, "--peer", addr)
	}
	cmd := exec.CommandContext(ctx, c.peernode[0], args...)
	cmd.Stderr = log
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return err
	}
	c.running[name] = cmd
	return c.await(ctx, name, func(s node.Status) bool { return s.Running && s.Updated.After(began) })
}

func (c *Cluster) entryAddrs(ctx context.Context) []string {
	if founder := publisher.StageDir("", 0); c.running[founder] != nil {
		status, _ := node.ReadStatus(ctx, c.dir(founder)) // A peer that is given no address says so.
		return status.Addrs
	}
	return nil
}

func (c *Cluster) await(ctx context.Context, name string, done func(node.Status) bool) error {
	waiting, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	var status node.Status
	for backoff.Sleep(waiting, 100*time.Millisecond, nil) {
		if status, _ = node.ReadStatus(waiting, c.dir(name)); done(status) { // A joiner has no status at first.
			return nil
		}
	}
	log, _ := os.ReadFile(c.dir(name) + ".log")
	return errors.Join(ctx.Err(), fmt.Errorf("%s is not ready: %s\n%s", name, status.Why, log))
}

// WaitServing waits until every peer serves, with at least so many verified links.
func (c *Cluster) WaitServing(ctx context.Context, links int) error {
	for name := range c.running {
		if err := c.await(ctx, name, func(s node.Status) bool {
			return s.Serving && len(slices.DeleteFunc(s.Links, func(l node.LinkStatus) bool { return !l.Verified || l.State != "live" })) >= links
		}); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) invite(ctx context.Context, offer publisher.Offer) (string, error) {
	p, err := publisher.Open(ctx, publisher.Dir(c.out), c.entryAddrs(ctx))
	if err != nil {
		return "", err
	}
	invitation, err := p.Invite(ctx, offer)
	return invitation.Line, errors.Join(err, p.Close())
}

// Join starts another holder of a stage.
func (c *Cluster) Join(ctx context.Context, name string, stage int) error {
	invite, err := c.invite(ctx, publisher.Offer{Role: custody.Holder, Stage: &stage})
	if err != nil {
		return err
	}
	return c.Start(ctx, name, "--join", invite)
}

// Client opens a new client in this process.
func (c *Cluster) Client(ctx context.Context) (*client.Client, error) {
	invite, err := c.invite(ctx, publisher.Offer{Role: custody.Client, Credit: new(uint64(math.MaxInt64 >> 10))})
	if err != nil {
		return nil, err
	}
	return client.Open(ctx, client.Config{Dir: c.dir("client"), Invite: invite})
}

func (c *Cluster) kill(name string) {
	if cmd := c.running[name]; cmd != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		delete(c.running, name)
	}
}

// Close kills the processes that the cluster started.
func (c *Cluster) Close() {
	for name := range c.running {
		c.kill(name)
	}
}
