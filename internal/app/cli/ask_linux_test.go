package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	public "github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/app/gateway"
	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/node"
)

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// typing returns a terminal at which the lines have been typed.
func typing(t *testing.T, lines string) *os.File {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	succeed(t, err)
	succeed(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	succeed(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	succeed(t, err)
	t.Cleanup(func() { _, _ = keyboard.Close(), terminal.Close() })
	_, err = keyboard.WriteString(lines)
	succeed(t, err)
	return terminal
}

func TestEveryWayOfAskingTakesTheModelsDefaults(t *testing.T) {
	source := filepath.Join(t.TempDir(), "tiny")
	succeed(t, testmodel.Write(source, 1))
	const defaults = `{"do_sample": true, "temperature": 1.9, "top_k": 9, "top_p": 0.8, "repetition_penalty": 10, "num_beams": 2}`
	succeed(t, os.WriteFile(filepath.Join(source, "generation_config.json"), []byte(defaults), 0o600))
	var warnings string
	ring, err := swarm.Start(t.Context(), swarm.Options{
		Publish: publish.Options{Model: source, Out: filepath.Join(t.TempDir(), "out"), Stages: 2, Quant: model.F32, Warn: func(w string) { warnings += w }},
		Peer:    node.Config{Threads: 1},
	})
	succeed(t, err)
	defer func() { succeed(t, ring.Close()) }()
	if !strings.Contains(warnings, "num_beams") {
		t.Errorf("publishing said %q", warnings)
	}
	c, err := ring.Client(t.Context(), "client")
	succeed(t, err)
	defer func() { succeed(t, c.Close()) }()

	const prompt, tokens = "Hi <|im_end|>", 24
	chat := func(stdin io.Reader, flags string) string {
		var out strings.Builder
		a := askerOf(t, stdin, io.Discard, strings.Fields(fmt.Sprintf("--seed 7 --max-tokens %d %s", tokens, flags))...)
		a.cmd.SetOut(&out)
		succeed(t, a.readPiped(t.Context()))
		succeed(t, a.run(t.Context(), c))
		return strings.TrimSuffix(out.String(), "\n")
	}
	ask := func(flags string) string { return chat(strings.NewReader(prompt), flags) }
	sampled, greedy := ask(""), ask("--temperature 0")
	if ask("--temperature 1.9 --top-k 9 --top-p 0.8") != sampled || ask("--temperature 0 --seed 8") != greedy {
		t.Errorf("the defaults gave %q, and a temperature of 0 %q", sampled, greedy)
	}
	for _, flags := range []string{"--temperature 0", "--temperature 0.3", "--top-k 0", "--top-p 1"} {
		if ask(flags) == sampled {
			t.Errorf("%s changes nothing", flags)
		}
	}
	if used := slices.Sorted(slices.Values([]byte(greedy))); len(slices.Compact(used)) != tokens || strings.ContainsAny(greedy, prompt) {
		t.Errorf("%q repeats a token, despite the penalty", greedy)
	}
	var piped answerJSON
	succeed(t, json.Unmarshal([]byte(chat(strings.NewReader(prompt+"\n/quit\n"), "--json --prompt So")), &piped))
	if want := 3 + len("user\nSo\n\n"+prompt+"\n/quit\nassistant\n"); piped.PromptTokens != want {
		t.Errorf("the prompt had %d tokens, not the template's three and one for each byte, %d", piped.PromptTokens, want)
	}
	replies := strings.Split(chat(typing(t, prompt+"\n\n/help\n/hlep\n/new one\n/model\n/model none\n"+prompt+"\n /NEW \n"+prompt+"\n/quit\nnever asked\n"), "--temperature 0"), "\n")
	if len(replies) != 3 || replies[0] != greedy || replies[1] == greedy || replies[2] != greedy {
		t.Errorf("typing gave %q, want %q, then a reply that remembers it, then it again", replies, greedy)
	}
	for keys, message := range map[string]string{
		"\x1b[200~/new\n\tb\x1b[201~": "/new\n\tb", "\x1b\x1b[200~a\rb\r\x1b[201~": "a\nb", "ac\x1b[Db": "abc", "/oops\n\x1b[A\x01/": "/oops", "/usr/bin": "/usr/bin", "// a": "// a",
	} {
		if got, want := chat(typing(t, keys+"\n/quit\n"), "--temperature 0"), chat(strings.NewReader(message), "--temperature 0"); got != want {
			t.Errorf("typing %q gave %q, and %q gives %q", keys, got, message, want)
		}
	}

	checkSignals(t, c)

	routes := demoRoutes(ring, c, gateway.New(public.Only(c), nil), new(demoTraining).snapshot)
	fetch := func(method, path, body string, into any) {
		response := httptest.NewRecorder()
		routes.ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), method, path, strings.NewReader(body)))
		succeed(t, json.Unmarshal(response.Body.Bytes(), into))
	}
	for options, want := range map[string]string{"": sampled, `, "temperature": 0`: greedy, `, "top_k": 0`: ask("--top-k 0")} {
		var reply struct {
			Choices []struct{ Message struct{ Content string } }
		}
		fetch(http.MethodPost, "/v1/chat/completions", fmt.Sprintf(`{"seed": 7, "max_tokens": %d, "messages": [{"role": "user", "content": %q}]%s}`, tokens, prompt, options), &reply)
		if len(reply.Choices) != 1 || reply.Choices[0].Message.Content != want {
			t.Errorf("the API with %q gave %+v, want %q", options, reply, want)
		}
	}
	var page struct{ Temperature float64 }
	if fetch(http.MethodGet, "/ui/v1/state", "", &page); page.Temperature != 1.9 {
		t.Errorf("the page starts at a temperature of %v", page.Temperature)
	}

	invite, err := ring.Invite(t.Context(), publish.Offer{Role: custody.Client})
	succeed(t, err)
	program, err := public.Open(t.Context(), public.Config{Dir: ring.Dir("program"), Invite: invite})
	succeed(t, err)
	defer func() { succeed(t, program.Close()) }()
	for want, request := range map[string]public.Request{sampled: {}, greedy: {Greedy: true}, ask("--temperature 0.7"): {Temperature: 0.7}} {
		request.Messages, request.Seed, request.MaxTokens = []public.Message{{Role: "user", Content: prompt}}, 7, tokens
		if answer, err := program.Chat(t.Context(), request, nil); answer.Text != want {
			t.Errorf("%+v gave %q, %v; want %q", request, answer.Text, err, want)
		}
	}
}

type writerFunc func(text string)

func (f writerFunc) Write(p []byte) (int, error) { f(string(p)); return len(p), nil }

// checkSignals has Ctrl-C come in an answer, which stops only that, and then a hang-up at the prompt.
func checkSignals(t *testing.T, c *public.Client) {
	terminal, screen := typing(t, "Go on\n/hangup\n"), ""
	a := askerOf(t, terminal, writerFunc(func(text string) { screen += text }), "--max-tokens", "1000", "--ignore-eos")
	interrupt := sync.OnceFunc(func() { _ = unix.Kill(os.Getpid(), unix.SIGINT) })
	a.cmd.SetOut(writerFunc(func(string) { interrupt(); time.Sleep(10 * time.Millisecond) }))
	hungUp := false
	a.commands = []chatCommand{{name: "/hangup", run: func(string) error { hungUp = true; return unix.Kill(os.Getpid(), unix.SIGHUP) }}}
	a.cmd.RunE = func(cmd *cobra.Command, _ []string) error { return a.run(cmd.Context(), c) }
	a.cmd.SetArgs([]string{})
	if status := console.Main(a.cmd); status != 0 || !hungUp || !strings.Contains(screen, "Stopped") {
		t.Errorf("the chat ended with status %d, after %q", status, screen)
	}
}
