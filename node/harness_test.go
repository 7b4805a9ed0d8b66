package node_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/gologshim"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/node/holder"
	"github.com/gimbal/gimbal/node/seat"
)

func TestMain(m *testing.M) {
	gologshim.SetDefaultHandler(slog.DiscardHandler) // It complains of every connection that slowDialer makes.
	// A test waits for about half of its time. The command line still has the last word.
	_ = flag.Set("test.parallel", fmt.Sprint(2*runtime.GOMAXPROCS(0)))
	os.Exit(m.Run())
}

type layersHook func(name string, position int, x []float32, run func() error) error

type minibatchHook func(name string, back bool, x []float32, run func() error) error

type productHook func(name string, product seat.Product, run func() error) error

// ring is a swarm of the tiny model in f32, whose peers can be slowed, silenced or made to misbehave.
type ring struct {
	*swarm.Swarm
	t         *testing.T
	client    *client.Client
	layers    atomic.Pointer[layersHook]
	minibatch atomic.Pointer[minibatchHook]
	product   atomic.Pointer[productHook]
	// delays holds, by a peer's name and by its address, how long each read and write on its connections waits.
	delays sync.Map
}

const silent = time.Hour

func startRing(t *testing.T, replicas int, change func(*swarm.Options)) *ring {
	t.Helper()
	t.Parallel()
	r, dir := &ring{t: t}, t.TempDir()
	must(t, testmodel.Write(filepath.Join(dir, "model"), 1))
	options := swarm.Options{
		Publish:  publish.Options{Model: filepath.Join(dir, "model"), Out: filepath.Join(dir, "out"), Quant: model.F32},
		Replicas: replicas, Peer: node.Config{Threads: 1, Rotate: 500 * time.Millisecond}, Prepare: r.prepare,
	}
	if os.Getenv("GIMBAL_TEST_LOG") == "1" {
		options.Peer.Log = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	if change != nil {
		change(&options)
	}
	var err error
	r.Swarm, err = swarm.Start(t.Context(), options)
	must(t, err)
	t.Cleanup(func() { r.delays.Clear(); must(t, r.Close()) })
	r.linked()
	r.client, err = r.Client(t.Context(), "client")
	must(t, err)
	t.Cleanup(func() { r.delays.Clear(); must(t, r.client.Close()) })
	return r
}

// replicate gives each stage after the entry so many holders. With one entry, a ring costs far less.
func (r *ring) replicate(holders int) *ring {
	r.t.Helper()
	var joins errgroup.Group
	for stage := 1; stage < len(r.Manifest.Stages); stage++ {
		for replica := 2; replica <= holders; replica++ {
			joins.Go(func() error {
				_, err := r.Join(r.t.Context(), r.Name(stage, replica), stage)
				return err
			})
		}
	}
	must(r.t, joins.Wait())
	must(r.t, r.WaitServing(r.t.Context()))
	r.linked()
	return r
}

// linked waits until each holder has verified links with up to three on either side.
func (r *ring) linked() {
	r.t.Helper()
	stages, holders := len(r.Manifest.Stages), map[int]int{}
	for _, p := range r.Peers() {
		holders[p.Stage] = min(holders[p.Stage]+1, 3)
	}
	r.eventually("every link is verified", func() bool {
		return !slices.ContainsFunc(r.Peers(), func(p *swarm.Peer) bool {
			if stages == 1 || !r.Manifest.InRing(p.Stage) {
				return false
			}
			links := slices.DeleteFunc(p.Status().Links, func(l node.LinkStatus) bool { return l.State == "dead" }) // A fork may be given up.
			return len(links) < holders[(p.Stage+stages-1)%stages]+holders[(p.Stage+1)%stages] || slices.ContainsFunc(links, func(l node.LinkStatus) bool { return !l.Verified })
		})
	})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r *ring) prepare(name string, config *node.Config) {
	dialer := func(ma.Multiaddr) (tcp.ContextDialer, error) { return slowDialer{r, name}, nil }
	listen := libp2p.NoListenAddrs
	if config.Dir != "" {
		listen = libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0")
	}
	config.Hooks = node.Hooks{
		Transports: []libp2p.Option{libp2p.Transport(tcp.NewTCPTransport, tcp.DisableReuseport(), tcp.WithDialerForAddr(dialer)), listen},
		WrapForward: func(frame holder.Frame, run func() error) error {
			if hook := r.layers.Load(); hook != nil {
				return (*hook)(name, frame.Position, frame.States, run)
			}
			return run()
		},
		WrapProduct: func(product seat.Product, run func() error) error {
			if hook := r.product.Load(); hook != nil {
				return (*hook)(name, product, run)
			}
			return run()
		},
		WrapTraining: func(back bool, _ []int, x []float32, run func() error) error {
			if hook := r.minibatch.Load(); hook != nil {
				return (*hook)(name, back, x, run)
			}
			return run()
		},
	}
}

func (r *ring) onMinibatch(hook minibatchHook) { r.minibatch.Store(&hook) }

func (r *ring) onProduct(hook productHook) { r.product.Store(&hook) }

func (r *ring) onLayers(hook layersHook) { r.layers.Store(&hook) }

func (r *ring) delay(p *swarm.Peer, d time.Duration) {
	r.delays.Store(p.Name, d)
	for _, addr := range p.Status().Addrs {
		parts := strings.Split(addr, "/")
		r.delays.Store(parts[2]+":"+parts[4], d)
	}
}

type slowDialer struct {
	ring *ring
	name string
}

func (d slowDialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &slowConn{TCPConn: conn.(*net.TCPConn), ring: d.ring, ends: []string{d.name, address}}, nil
}

type slowConn struct {
	*net.TCPConn
	ring   *ring
	ends   []string
	closed atomic.Bool
}

func (c *slowConn) wait() {
	for _, end := range c.ends {
		for began := time.Now(); !c.closed.Load(); time.Sleep(5 * time.Millisecond) {
			if d, ok := c.ring.delays.Load(end); !ok || time.Since(began) >= d.(time.Duration) {
				break
			}
		}
	}
}

func (c *slowConn) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	c.wait()
	return n, err
}

func (c *slowConn) Write(p []byte) (int, error) {
	c.wait()
	return c.TCPConn.Write(p)
}

func (c *slowConn) Close() error {
	c.closed.Store(true)
	return c.TCPConn.Close()
}

func (r *ring) eventually(what string, condition func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !condition(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			for _, p := range r.Peers() {
				r.t.Logf("%s: %+v", p.Name, p.Status())
			}
			r.t.Fatalf("never happened: %s", what)
		}
	}
}

// request is sampled, so that a token drawn twice or at the wrong position would show.
func (r *ring) request(tokens int) query.Request {
	prompt, err := r.client.Codec.Encode(strings.Repeat("A ring of peers. ", 10))
	must(r.t, err)
	request := query.Request{Prompt: prompt, MaxTokens: tokens}
	request.Sampling.Temperature, request.Sampling.TopK, request.Sampling.Seed = 1, 3, 7
	return request
}

func (r *ring) ask(request query.Request) client.Generation {
	r.t.Helper()
	var streamed []int32
	answer, err := r.client.Generate(r.t.Context(), request, func(token int32) { streamed = append(streamed, token) })
	must(r.t, err)
	if !slices.Equal(streamed, answer.Tokens) || len(streamed) != request.MaxTokens {
		r.t.Fatalf("streamed %v, and returned %v", streamed, answer.Tokens)
	}
	return answer
}

// busy returns the peer of a stage that has a session now.
func (r *ring) busy(stage int) *swarm.Peer {
	for _, p := range r.Peers() {
		if p.Stage == stage && p.Status().Sessions > 0 {
			return p
		}
	}
	panic(fmt.Sprintf("no peer of stage %d has a session", stage))
}

func (r *ring) idle() {
	r.t.Helper()
	r.eventually("every stage has freed its sessions", func() bool {
		return !slices.ContainsFunc(r.Peers(), func(p *swarm.Peer) bool { return p.Status().Sessions > 0 })
	})
}

// covers reports whether a frame has the token at target, which may be among its guesses.
func (r *ring) covers(position int, x []float32, target int) bool {
	return position <= target && target < position+len(x)/r.Manifest.Config.Width
}

// awaitUnlisted is how a hook waits for holders to stop. It cannot wait for them to close, since that waits for the hook.
func (r *ring) awaitUnlisted(stopping func(id string) bool) {
	lists := func(p *swarm.Peer) bool {
		return p.Stage == 0 && slices.ContainsFunc(p.Status().Holders, func(h node.HolderStatus) bool { return stopping(h.Peer) })
	}
	for r.t.Context().Err() == nil && slices.ContainsFunc(r.Peers(), lists) {
		time.Sleep(10 * time.Millisecond)
	}
}

// kill stops a holder from within one of its hooks.
func (r *ring) kill(name string, stopping *sync.WaitGroup) error {
	victim := r.Peer(name).ID
	stopping.Go(func() {
		if err := r.Stop(name); err != nil {
			r.t.Error(err)
		}
	})
	r.awaitUnlisted(func(id string) bool { return id == victim })
	return errors.New("killed")
}

// interrupt holds the answer at its twentieth token while act runs.
func (r *ring) interrupt(request query.Request, act func()) (client.Generation, error) {
	r.idle()
	begun, held, release, over := make(chan struct{}), make(chan struct{}), make(chan struct{}), make(chan struct{})
	var once sync.Once
	r.onLayers(func(_ string, position int, x []float32, run func() error) error {
		if position+len(x)/r.Manifest.Config.Width > len(request.Prompt)+20 { // Grafts can take the trunk past a token that no frame covers.
			once.Do(func() {
				select { // Guesses can get this far before the first token is out.
				case <-begun:
				case <-over:
				}
				close(held)
				select { // A peer that is being closed waits for this call.
				case <-release:
				case <-time.After(2 * time.Second):
					r.awaitUnlisted(func(id string) bool { return r.Peer(id) == nil })
				}
			})
		}
		return run()
	})
	var acting sync.WaitGroup
	defer acting.Wait()
	defer close(over)
	acting.Go(func() {
		select {
		case <-held:
			act()
			close(release)
		case <-over:
			r.t.Error("the answer ended before its twentieth token")
		}
	})
	begin := sync.OnceFunc(func() { close(begun) })
	return r.client.Generate(r.t.Context(), request, func(int32) { begin() })
}
