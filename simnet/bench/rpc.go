package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/simnet/bench/proxy"
)

// An rpcSetting is a way to run llama.cpp on three processes: its own and two servers, with a third of the layers in each.
type rpcSetting struct {
	// passive makes idle threads sleep and not spin, which matters when processes share cores.
	passive bool
	// localHead keeps the head in the main process, so that a state comes back and not the logits.
	localHead bool
}

func (s rpcSetting) String() string {
	threads, head := "default OpenMP waiting", "the last server"
	if s.passive {
		threads = "OMP_WAIT_POLICY=PASSIVE"
	}
	if s.localHead {
		head = "the main process"
	}
	return fmt.Sprintf("RPC at its best of four settings: %s, with the head in %s", threads, head)
}

// overRPC returns a rival for each build that has an RPC server, and a note that names the others.
func (b *bench) overRPC(ctx context.Context, builds []llama, tokens int, delay time.Duration) (rivals []rival, note string, err error) {
	builds, note = having(builds, serverProgram)
	for _, l := range builds {
		best, err := b.bestSetting(ctx, l, max(tokens/4, 1), delay)
		if err != nil {
			return nil, "", err
		}
		rivals = append(rivals, rival{name: l.Name + " RPC", note: best.String(), measure: func(ctx context.Context) (float64, error) {
			return l.overRPC(ctx, best, b.config.Layers, tokens, delay)
		}})
	}
	return rivals, note, nil
}

// bestSetting tries each on so many tokens.
func (b *bench) bestSetting(ctx context.Context, l llama, tokens int, delay time.Duration) (best rpcSetting, err error) {
	var fastest float64
	settings := []rpcSetting{{true, true}, {true, false}, {false, true}, {false, false}}
	for i, setting := range settings {
		b.progress("choosing RPC's best setting", i, len(settings))
		speed, err := l.overRPC(ctx, setting, b.config.Layers, tokens, delay)
		if err != nil {
			return best, err
		}
		if speed > fastest {
			best, fastest = setting, speed
		}
	}
	return best, nil
}

// overRPC returns the speed of decoding. With a delay, the servers are behind a proxy.
func (l llama) overRPC(ctx context.Context, s rpcSetting, layers, tokens int, delay time.Duration) (float64, error) {
	if s.passive {
		l.env = []string{"OMP_WAIT_POLICY=PASSIVE"}
	}
	through := proxy.New(0)
	defer through.Close()
	var servers []string
	for range stages - 1 {
		server, port, err := l.startServer(ctx)
		if err != nil {
			return 0, err
		}
		defer server.kill()
		if delay > 0 {
			if port, err = through.Listen(port); err != nil {
				return 0, err
			}
		}
		servers = append(servers, proxy.Loopback(port))
	}
	remote := (layers + 1) * (stages - 1) / stages // -ngl counts the head as a layer.
	args := []string{"--progress", "-rpc", strings.Join(servers, ",")}
	if s.localHead {
		remote, args = remote+1, append(args, "-ot", `^(token_embd|output)\.weight$=CPU`)
	}
	// Loading takes hundreds of round trips and is not timed, so the delay starts with the warm-up.
	var loaded int64
	l.watcher = &trigger{text: "warmup generation run", action: func() {
		through.SetDelay(delay)
		loaded = through.Carried()
	}}
	speeds, err := l.speeds(ctx, job{decode: tokens}, 1, append(args, "-ngl", strconv.Itoa(remote))...)
	if err != nil {
		return 0, err
	}
	if delay > 0 && loaded == 0 {
		return 0, errors.New("this llama-bench did not load through the proxy and then announce its warm-up, so it was not delayed")
	}
	return speeds[0], nil
}

func (l llama) startServer(ctx context.Context) (*process, uint16, error) {
	listener, port, err := proxy.ListenOnFreePort()
	if err != nil {
		return nil, 0, err
	}
	_ = listener.Close() // The server cannot choose a port and tell us.
	var output bytes.Buffer
	cmd := l.command(ctx, serverProgram, "-H", "127.0.0.1", "-p", strconv.Itoa(int(port)))
	cmd.Stdout, cmd.Stderr = &output, &output
	server, err := startProcess(cmd)
	if err != nil {
		return nil, 0, err
	}
	waiting, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	for !server.hasEnded() && backoff.Sleep(waiting, 20*time.Millisecond, nil) {
		if conn, err := net.Dial("tcp", proxy.Loopback(port)); err == nil {
			_ = conn.Close()
			return server, port, nil
		}
	}
	server.kill()
	return nil, 0, errors.Join(ctx.Err(), fmt.Errorf("ggml-rpc-server did not start: %s", output.Bytes()))
}

// A trigger acts once, when some text has been written to it.
type trigger struct {
	text   string
	action func()
	seen   []byte
}

func (c *trigger) Write(data []byte) (int, error) {
	if c.seen = append(c.seen, data...); c.action != nil && bytes.Contains(c.seen, []byte(c.text)) {
		c.action()
		c.action = nil
	}
	return len(data), nil
}
