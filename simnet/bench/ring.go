package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/simnet/bench/proxy"
)

const startPatience = 5 * time.Minute

// A setup is how a ring differs from one of three stages in q8_0, with default settings.
type setup struct {
	quant  model.Quant
	stages int
	// blind gives it the blind layers of the options.
	blind bool
	// drafter gives the entry the one that has been kept, and learn lets it learn more.
	drafter bool
	learn   time.Duration
	// flags are for every peer, and entryFlags for the entry besides.
	flags, entryFlags []string
	// through, unless nil, carries every connection between two peers.
	through *proxy.Proxy
}

// A ring is a fresh copy of a publication, with each peer in a process of its own on loopback, and a client in this one.
type ring struct {
	setup
	manifest       *manifest.Manifest
	layouts        []blind.Layout
	client         *client.Client
	published, out string
	peernode       []string
	entryAddrs     []string
	running        map[string]*process
	kills          int // of seats' holders, so far
}

type process struct {
	*exec.Cmd
	ended chan struct{}
}

func startProcess(cmd *exec.Cmd) (*process, error) {
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{cmd, make(chan struct{})}
	go func() {
		_ = cmd.Wait() // It is killed, or its log says why it ended.
		close(p.ended)
	}()
	return p, nil
}

func (p *process) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

func (p *process) kill() {
	_ = p.Process.Kill()
	<-p.ended
}

// startRing returns a ring that serves. It stops when the row ends.
func (b *bench) startRing(ctx context.Context, s setup) (*ring, error) {
	published, m, err := b.publication(ctx, s)
	if err != nil {
		return nil, err
	}
	b.progress("starting peers", 0, 0)
	b.rings++
	r := &ring{setup: s, manifest: m, published: published, out: filepath.Join(b.scratch, fmt.Sprint("ring-", b.rings)), peernode: b.Peernode, running: map[string]*process{}}
	for _, stage := range m.Blind {
		layout, err := blind.NewLayout(m.Config, stage.Layers)
		if err != nil {
			return nil, err
		}
		r.layouts = append(r.layouts, layout)
	}
	if b.Wire != "" {
		r.flags = append(r.flags, "--wire", b.Wire)
	}
	if s.through != nil {
		port, err := s.through.Listen(0)
		if err != nil {
			return nil, err
		}
		r.flags = append(r.flags, fmt.Sprintf("--%s=%d", throughFlag, port))
	}
	if err := swarm.CopyFolder(published, r.out); err != nil {
		return nil, err
	}
	if s.drafter {
		if err := copyDrafter(keptDrafter(published), r.drafterPath()); err != nil {
			return nil, err
		}
	}
	b.opened.PushFunc(r.stop)
	if err := r.start(ctx, swarm.Name(0, 1)); err != nil {
		return nil, err
	}
	for stage := 1; stage < m.StagesAndSeats(); stage++ {
		if err := r.launch(ctx, r.name(stage, 1)); err != nil {
			return nil, err
		}
	}
	if err := r.waitServing(ctx, 2); err != nil {
		return nil, err
	}
	invite, err := r.invite(ctx, publish.Offer{Role: custody.Client, Credit: new(swarm.AmpleCredit)})
	if err != nil {
		return nil, err
	}
	if r.client, err = client.Open(ctx, client.Config{Dir: r.dir("client"), Invite: invite}); err != nil {
		return nil, err
	}
	b.opened.Push(r.client.Close)
	_, err = r.ask(ctx, b.request(4, 4)) // llama.cpp's programs warm up too.
	return r, err
}

func (r *ring) name(stage, replica int) string {
	return swarm.NameIn(r.manifest.Description, stage, replica)
}

func (r *ring) dir(name string) string { return filepath.Join(r.out, name) }

// start runs the peer in a folder, and waits until it listens.
func (r *ring) start(ctx context.Context, name string, flags ...string) error {
	began := time.Now()
	if err := r.launch(ctx, name, flags...); err != nil {
		return err
	}
	return r.await(ctx, name, func(s node.Status) bool {
		if name == swarm.Name(0, 1) {
			r.entryAddrs = s.Addrs
		}
		return s.Running && s.Updated.After(began)
	})
}

func (r *ring) launch(ctx context.Context, name string, flags ...string) error {
	log, err := os.Create(r.dir(name) + ".log")
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	args := slices.Concat(r.peernode[1:], []string{"serve", "--dir", r.dir(name), "--listen", "/ip4/127.0.0.1/tcp/0", "--learn", r.learn.String()}, r.flags, flags)
	if name == swarm.Name(0, 1) {
		args = append(args, r.entryFlags...)
	} else {
		for _, addr := range r.entryAddrs {
			args = append(args, "--peer", addr)
		}
	}
	cmd := exec.CommandContext(ctx, r.peernode[0], args...)
	cmd.Stderr = log
	started, err := startProcess(cmd)
	if err == nil {
		r.running[name] = started
	}
	return err
}

func (r *ring) await(ctx context.Context, name string, done func(node.Status) bool) error {
	waiting, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	var status node.Status
	for !r.running[name].hasEnded() && backoff.Sleep(waiting, 50*time.Millisecond, nil) {
		if status, _ = node.ReadStatus(waiting, r.dir(name)); done(status) { // A joiner has no status at first.
			return nil
		}
	}
	log, _ := os.ReadFile(r.dir(name) + ".log")
	return errors.Join(ctx.Err(), fmt.Errorf("%s is not ready: %s\n%s", name, status.Why, log))
}

// waitServing waits until every peer serves, with at least so many verified links if it has neighbours, each of which has had its first rotation.
func (r *ring) waitServing(ctx context.Context, links int) error {
	unsettled := func(l node.LinkStatus) bool { return !l.Verified || l.State != "live" || l.Rotations == 0 }
	ready := func(s node.Status) bool {
		return s.Serving && (s.Seat != "" || s.Stages == 1 || len(slices.DeleteFunc(s.Links, unsettled)) >= links)
	}
	waiting, ctx := errgroup.WithContext(ctx)
	for name := range r.running {
		waiting.Go(func() error { return r.await(ctx, name, ready) })
	}
	return waiting.Wait()
}

func (r *ring) invite(ctx context.Context, offer publish.Offer) (string, error) {
	p, err := publish.Open(ctx, publish.Config{Dir: publish.Dir(r.out), Peers: r.entryAddrs})
	if err != nil {
		return "", err
	}
	invitation, err := p.Invite(ctx, offer)
	return invitation.Line, errors.Join(err, p.Close())
}

// join starts another holder of a stage.
func (r *ring) join(ctx context.Context, name string, stage int) error {
	invite, err := r.invite(ctx, swarm.HolderOffer(name, stage))
	if err != nil {
		return err
	}
	return r.start(ctx, name, "--join", invite)
}

func (r *ring) kill(name string) {
	r.running[name].kill()
	delete(r.running, name)
}

func (r *ring) stop() {
	for name := range r.running {
		r.kill(name)
	}
}

// ask returns an answer, unless it is not the work that was to be timed.
func (r *ring) ask(ctx context.Context, request query.Request) (client.Generation, error) {
	if need, have := len(request.Prompt)+request.MaxTokens, r.manifest.Config.Context; need > have {
		return client.Generation{}, fmt.Errorf("this needs a context of %d tokens, and the model has %d; raise --shrink", need, have)
	}
	answer, err := r.client.Generate(ctx, request, func(int32) {})
	if err == nil && request.NoSpeculation && answer.Drafted > 0 {
		err = fmt.Errorf("the entry drafted %d tokens, though it was asked not to", answer.Drafted)
	}
	return answer, err
}

// cold is ask, for a prompt that must be computed in full.
func (r *ring) cold(ctx context.Context, request query.Request) (client.Generation, error) {
	answer, err := r.ask(ctx, request)
	if err == nil && answer.Cached > 0 {
		err = fmt.Errorf("%d tokens of a fresh prompt came from the cache", answer.Cached)
	}
	return answer, err
}

// decodeSpeed is in tokens a second, from each answer's first token to its last.
func decodeSpeed(answers ...client.Generation) float64 {
	var tokens int
	var took time.Duration
	for _, a := range answers {
		tokens, took = tokens+len(a.Tokens)-1, took+a.Total-a.FirstToken
	}
	return float64(tokens) / max(took, 1).Seconds()
}
