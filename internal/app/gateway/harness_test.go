package gateway

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/httpserver"
	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/node/holder"
)

const (
	testKey         = "secret"
	chatPath        = "/v1/chat/completions"
	completionsPath = "/v1/completions"
)

// ring is real peers with the tiny model in f32, which has a token for each byte, behind a real server.
type ring struct {
	*swarm.Swarm
	client *client.Client
	url    string
	// onFrame, if set, is called before a holder works on a frame.
	onFrame atomic.Pointer[func(holder string, position int)]
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startRing(t *testing.T, replicas int, allowLogprobs bool) *ring {
	return startFamily(t, "", replicas, allowLogprobs)
}

// startFamily gives the model a family's template, unless that is empty.
func startFamily(t *testing.T, family string, replicas int, allowLogprobs bool) *ring {
	t.Parallel()
	r, dir := &ring{}, t.TempDir()
	must(t, testmodel.Write(filepath.Join(dir, "tiny"), 1))
	if family != "" {
		must(t, os.WriteFile(filepath.Join(dir, "tiny", "chat_template.jinja"), []byte(templateOf(t, family)), 0o600))
	}
	var err error
	r.Swarm, err = swarm.Start(t.Context(), swarm.Options{
		Publish:  publish.Options{Model: filepath.Join(dir, "tiny"), Out: filepath.Join(dir, "out"), Quant: model.F32, AllowLogprobs: allowLogprobs},
		Replicas: replicas, Peer: node.Config{Threads: 1},
		Prepare: func(name string, config *node.Config) {
			config.Hooks.ManualAudits = true // Their frames would pass for a test's.
			config.Hooks.WrapForward = func(frame holder.Frame, run func() error) error {
				if hook := r.onFrame.Load(); hook != nil {
					(*hook)(name, frame.Position)
				}
				return run()
			}
		},
	})
	must(t, err)
	t.Cleanup(func() { must(t, r.Close()) })
	r.await(t, "every link is verified", func(s node.Status) bool {
		return len(s.Links) >= 2*replicas && !slices.ContainsFunc(s.Links, func(l node.LinkStatus) bool { return !l.Verified })
	})
	r.client, err = r.Client(t.Context(), "client")
	must(t, err)
	t.Cleanup(func() { must(t, r.client.Close()) })
	r.url = serve(t, newHandler(client.Only(r.client), Aliases{{name: "gpt-4o"}}, 5*time.Millisecond), testKey)
	return r
}

func serve(t *testing.T, handler http.Handler, key string) string {
	server, err := httpserver.Listen("127.0.0.1:0", key)
	must(t, err)
	ctx, stop := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(ctx, handler, slog.New(slog.DiscardHandler)); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() { http.DefaultClient.CloseIdleConnections(); stop(); serving.Wait() })
	return server.URL()
}

// await waits until every peer's status meets a condition.
func (r *ring) await(t *testing.T, what string, condition func(node.Status) bool) {
	t.Helper()
	deadline := time.Now().Add(2 * time.Minute)
	for slices.ContainsFunc(r.Peers(), func(p *swarm.Peer) bool { return !condition(p.Status()) }) {
		if time.Sleep(25 * time.Millisecond); time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

func (r *ring) awaitIdle(t *testing.T) {
	t.Helper()
	r.await(t, "every stage has freed its sessions", func(s node.Status) bool { return s.Sessions == 0 })
}

// holdAt calls act, once, when a holder reaches a position. Each later frame waits for it, but not for ever, since closing a peer waits for its frames.
func (r *ring) holdAt(t *testing.T, position int, act func(holder string)) (wait func()) {
	r.awaitIdle(t)
	var once sync.Once
	acted := make(chan struct{})
	hook := func(holder string, at int) {
		if at >= position {
			once.Do(func() { go func() { act(holder); close(acted) }() })
			select {
			case <-acted:
			case <-time.After(time.Second):
			}
		}
	}
	r.onFrame.Store(&hook)
	return func() {
		once.Do(func() { t.Error("the answer never reached the position"); close(acted) })
		<-acted
		r.onFrame.Store(nil)
	}
}

func post(ctx context.Context, t *testing.T, url, body string) *http.Response {
	t.Helper()
	return send(ctx, t, http.MethodPost, url, body)
}

func send(ctx context.Context, t *testing.T, method, url, body string) *http.Response {
	t.Helper()
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	must(t, err)
	request.Header.Set("Authorization", "Bearer "+testKey)
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

type reply struct {
	Choices []struct {
		Index          int
		Text           string
		Message, Delta struct {
			Content   string
			Reasoning string `json:"reasoning_content"`
		}
		Finish string `json:"finish_reason"`
	}
	Usage *struct {
		Prompt     int `json:"prompt_tokens"`
		Completion int `json:"completion_tokens"`
	}
	Gimbal *trip
	Error  *struct{ Message, Type, Param, Code string }

	// texts and finishes are by choice, summed over a stream's chunks, and lines are the stream's own.
	texts, thoughts, finishes map[int]string
	lines                     []string
}

func (sum *reply) read(t *testing.T, data string) {
	t.Helper()
	sum.Choices = nil
	must(t, json.Unmarshal([]byte(data), sum))
	for _, c := range sum.Choices {
		sum.texts[c.Index] += c.Text + c.Message.Content + c.Delta.Content
		sum.thoughts[c.Index] += c.Message.Reasoning + c.Delta.Reasoning
		sum.finishes[c.Index] += c.Finish
	}
}

func readReply(t *testing.T, response *http.Response) reply {
	t.Helper()
	sum := reply{texts: map[int]string{}, thoughts: map[int]string{}, finishes: map[int]string{}}
	if response.Header.Get("Content-Type") != "text/event-stream" {
		body, err := io.ReadAll(response.Body)
		must(t, err)
		sum.read(t, string(body))
		return sum
	}
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		sum.lines = append(sum.lines, lines.Text())
		if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok && data != "[DONE]" {
			sum.read(t, data)
		}
	}
	must(t, lines.Err())
	return sum
}

// ask takes the options without their braces.
func (r *ring) ask(t *testing.T, path, options string) reply {
	t.Helper()
	got := readReply(t, post(t.Context(), t, r.url+path, "{"+options+"}"))
	if got.Error != nil {
		t.Fatalf("%s: %+v", options, *got.Error)
	}
	return got
}

// askBothWays checks that a stream adds up to the plain reply.
func (r *ring) askBothWays(t *testing.T, path, options string) reply {
	t.Helper()
	plain, streamed := r.ask(t, path, options), r.ask(t, path, options+`,"stream":true,"stream_options":{"include_usage":true}`)
	for i, text := range plain.texts {
		if streamed.texts[i] != text || streamed.thoughts[i] != plain.thoughts[i] || streamed.finishes[i] != plain.finishes[i] || *streamed.Usage != *plain.Usage {
			t.Errorf("%s: the reply is %q (%s, %v), and the stream %q (%s, %v)", options, text, plain.finishes[i], *plain.Usage, streamed.texts[i], streamed.finishes[i], *streamed.Usage)
		}
	}
	return plain
}

func quote(s string) string {
	quoted, _ := json.Marshal(s)
	return string(quoted)
}
