package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/node"
)

// signed is the tokens that a client has paid for, by its own ledger.
func (r *ring) signed(name string) (tokens uint64) {
	snapshot, err := ledger.ReadSnapshot(r.path(name))
	must(r.t, err)
	for _, line := range snapshot.Report().Balance.Payees {
		tokens += line.Tokens
	}
	return tokens
}

// An apiServer is a running `peernode api`.
type apiServer struct {
	*process
	url string
}

var baseURL = regexp.MustCompile(`http://[0-9.:]+/v1`)

func (r *ring) api(flags ...string) apiServer {
	p := r.start(append([]string{"api", "--dir", "client", "--http", "127.0.0.1:0"}, flags...)...)
	eventually(r.t, "the API is served", func() bool { return baseURL.MatchString(p.stderr.String()) })
	return apiServer{p, baseURL.FindString(p.stderr.String())}
}

func (a apiServer) call(method, path, body string, reply any) {
	request, _ := http.NewRequestWithContext(a.t.Context(), method, a.url+path, strings.NewReader(body))
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		a.t.Error(err)
		return
	}
	defer func() { _ = response.Body.Close() }()
	if data, err := io.ReadAll(response.Body); err != nil || json.Unmarshal(data, reply) != nil {
		a.t.Errorf("%s gave %s: %s (%v)", path, response.Status, data, err)
	}
}

func (a apiServer) models() (names []string) {
	var list struct{ Data []struct{ ID string } }
	a.call(http.MethodGet, "/models", "", &list)
	for _, model := range list.Data {
		names = append(names, model.ID)
	}
	return names
}

type completion struct {
	Model   string
	Choices []struct{ Message struct{ Content string } }
	Usage   struct {
		Tokens uint64 `json:"total_tokens"`
	}
	Error struct{ Message string }
}

func (a apiServer) ask(model string) (c completion) {
	a.call(http.MethodPost, "/chat/completions", fmt.Sprintf(`{"model": %q, "temperature": 0, "max_tokens": 16, "messages": [{"role": "user", "content": %q}]}`, model, prompt), &c)
	return c
}

func (c completion) text() string {
	if len(c.Choices) == 0 {
		return c.Error.Message
	}
	return c.Choices[0].Message.Content
}

func TestChatModelsAndTuneRunBesideTheAPIAndEveryTokenIsPaidForOnce(t *testing.T) {
	r := newRing(t)
	r.found("--stages", "2")
	r.writeData("Sea Talk.jsonl")
	api, want := r.api(), r.ask()
	stop, asked := make(chan struct{}), 0
	var asking sync.WaitGroup
	asking.Go(func() {
		for ; ; asked++ {
			select {
			case <-stop:
				return
			default:
			}
			if got := api.ask("any").text(); got != want.Text {
				t.Errorf("beside the others, the API answers %q", got)
			}
		}
	})
	// The new grant must not be displaced by the one with which the API started.
	run := r.start(tuning("--dir", "client", "--join", r.invite("--tune"), "--steps", "8", "--json")...)
	chats := []*process{r.start(question()...), r.start(question()...)}
	wantWords(t, r.run("models", "--dir", "client"), "model")
	for _, chat := range chats {
		wantWords(t, chat.succeeds(), want.Text)
	}
	trained := decode[struct{ Tokens uint64 }](t, run.succeeds()).Tokens
	close(stop)
	asking.Wait()
	if got := api.models(); !slices.Equal(got, []string{"model", "sea-talk"}) {
		t.Errorf("the API lists %q", got)
	}
	must(t, api.cmd.Process.Signal(os.Interrupt))
	api.wait()

	// Each of eight steps takes two examples there and back, and one is held out three times.
	total := uint64(asked+4)*uint64(want.PromptTokens+len(want.TokenIDs)) + 2*trained + 3*trained/16
	if signed := r.signed("client"); signed != total {
		t.Errorf("the client has paid for %d tokens of %d", signed, total)
	}
	eventually(t, "the entry has the same count", func() bool {
		snapshot, _ := ledger.ReadSnapshot(r.path("s0"))
		payers := snapshot.Report().Balance.Payers
		return len(payers) == 1 && payers[0].Tokens == total && payers[0].Unsigned == 0
	})
}

func TestOneServeHostsSeveralModelsAndOneAPIServesThem(t *testing.T) {
	r := newRing(t)
	must(t, testmodel.Write(r.path("other", "model"), 2)) // It has the same name.
	r.run("publish", "model", "--out", "a", "--quant", "f32", "--stages", "2")
	r.run("publish", "other/model", "--out", "b", "--quant", "f32", "--stages", "2")
	r.tryServe("a", "--dir", "b", "--memory", "300MB").fails("4 peers", "memory together")
	founders := r.tryServe("a", "--dir", "b", "--memory", "1GB", "--threads", "1")
	serving := func(dir string, peers int) {
		eventually(t, dir+" serves", func() bool {
			p := r.start("status", "--dir", dir, "--json")
			return p.wait() == 0 && len(regexp.MustCompile(`"serving": ?true`).FindAllString(p.stdout.String(), -1)) == peers
		})
	}
	for _, dir := range []string{"a/stage-0", "a/stage-1", "b/stage-0", "b/stage-1"} {
		r.peers[dir] = founders
		r.until(dir, "serves", func(s node.Status) bool { return s.Serving })
	}
	first := decode[answer](t, r.run(question("--json", "--join", r.invite("--dir", "a", "--client"))...))
	api := r.api()
	second := decode[answer](t, r.run(question("--json", "--join", r.invite("--dir", "b", "--client"))...))
	names := api.models()
	if len(names) != 2 || names[0] != "model" || !strings.HasPrefix(names[1], "model@") || first.Text == second.Text {
		t.Fatalf("the API lists %q, which answer %q and %q", names, first.Text, second.Text)
	}
	r.writeData("Sea Talk.jsonl")
	version := names[1] + ":sea-talk"
	wantWords(t, r.run(tuning("--dir", "client", "--join", r.invite("--dir", "b", "--tune"), "--steps", "1")...), "chat --model "+version)
	wantWords(t, r.run("models", "--dir", "client"), names[1]+" ", version)
	for name, want := range map[string]string{"any": first.Text, "model": first.Text, names[1]: second.Text, "sea-talk": "MODEL:VERSION"} {
		wantWords(t, api.ask(name).text(), want)
	}
	if got := api.ask(strings.ToUpper(version)); got.Model != version {
		t.Errorf("%s gives %+v", version, got)
	}
	wantWords(t, r.run(question()...), first.Text)
	wantWords(t, r.run(question("--model", names[1])...), second.Text)

	r.serve("guest", "--join", r.invite("--dir", "a", "--stage", "1"))
	serving("guest", 1)
	invite := r.invite("--dir", "b", "--stage", "1")
	r.kill("guest")
	r.tryServe("guest", "--join", invite, "--memory", "150MB").fails("memory")
	r.serve("guest", "--join", invite, "--memory", "400MB")
	serving("guest", 2)
	r.start("leave", "--dir", "guest", "--model", "model").fails("by its CID")
	m, err := r.folder("guest").Manifest()
	must(t, err)
	r.run("leave", "--dir", "guest", "--model", m.CID.String())
	r.kill("guest")
	r.serve("guest")
	serving("guest", 1)

	// One publisher's revocation takes nothing from the other's model.
	_, id, err := r.folder("client").Key()
	must(t, err)
	r.run("revoke", "--dir", "a", id.String())
	wantWords(t, api.ask("model").text(), "revoked")
	api.kill()
	if api = r.api(); !slices.Equal(api.models(), []string{names[1], version}) || api.ask(names[1]).text() != second.Text {
		t.Errorf("after a revocation, the API lists %q", api.models())
	}
}
