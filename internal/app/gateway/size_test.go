package gateway

import (
	"encoding/json"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/gimbal/gimbal/internal/app/httpserver"
)

// fill repeats a unit until the options are nearly as large as a body may be.
func fill(before, unit, after string) string {
	return before + strings.Repeat(unit, (httpserver.MaxBodyBytes-len(before+after)-2)/len(unit)) + after
}

// The parallel tests wait for this one, so that the allocations are its own.
func TestALargeBodyIsRefusedInLittleMemory(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes a minute under the race detector")
	}
	const tooLong, tooLarge = "context_length_exceeded", "request_too_large"
	const user, tool = `"messages":[{"role":"user","content":"`, `,"tools":[{"type":"function","function":{"name":"f","parameters":{"a":[`
	g := offlineGateway(t, "")
	var options strings.Builder
	for i := range 700_000 {
		fmt.Fprintf(&options, `"%d":0,`, i)
	}
	for _, c := range []struct{ options, code string }{
		{fill(user, "a 1 ", `"}]`), tooLong},
		{user + strings.Repeat("a", httpserver.MaxBodyBytes-1000) + `"}]`, tooLong},
		{fill(`"messages":[`, `{"role":"user","content":""},`, `{}]`), tooLong},
		{fill(`"messages":[{"role":"assistant","tool_calls":[{"function":{"name":"f","arguments":"[`, `{},`, `0]"}}]}]`), tooLong},
		{fill(hello+tool, `{},`, `0]}}}]`), tooLarge},
		{fill(hello+`,"store":[`, `[[[[[[[[]]]]]]]],`, `0]`), tooLarge},
		{options.String() + hello, tooLarge},
		{fill(`"prompt":"`, "a 1 ", `"`), tooLong},
		{fill(`"prompt":[`, "1,", `1]`), tooLong},
		{fill(`"prompt":[[`, "1,", `1]]`), tooLong},
		{fill(`"prompt":[`, `"",`, `""]`), "invalid_value"},
	} {
		read := g.readChat
		if strings.HasPrefix(c.options, `"prompt"`) {
			read = g.readCompletion
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, refusal := readOffline(t, read, c.options)
		runtime.ReadMemStats(&after)
		if made := (after.TotalAlloc - before.TotalAlloc) / httpserver.MaxBodyBytes; refusal == nil || *refusal.Code != c.code || made > 16 {
			t.Errorf("%.90s gave %v, and allocated %d times its size", c.options, refusal, made)
		}
	}
}

func TestALargeBodyThatFitsIsTaken(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow under the race detector, and has only one goroutine")
	}
	g := offlineGateway(t, "qwen3")
	g.Manifest.Config.Context = 2 * maxValues
	for _, c := range []struct {
		read    func(*fields) *job
		options string
	}{
		{g.readChat, `"messages":[{"role":"user","content":"` + strings.Repeat(`\u0061`, 2*maxValues-100) + `"}]`},
		{g.readChat, fill(`"messages":[{"role":"user","content":"a"},{"role":"assistant","reasoning_content":"`, "[{,", `"},{"role":"user","content":"b"}]`)},
		{g.readCompletion, `"prompt":[` + strings.Repeat("1,", 2*maxValues-2) + `1]`},
	} {
		if _, refusal := readOffline(t, c.read, c.options); refusal != nil {
			t.Errorf("%.90s gave %v", c.options, refusal)
		}
	}
}

func TestASmallBodyDoesNotWaitForLargeOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLanes()
		for i, size := range []int{httpserver.MaxBodyBytes, 1 << 20, 100_000, 100, 100} {
			if _, refusal := l.enter(t.Context(), size); (refusal != nil) != (i == 1) {
				t.Errorf("a body of %d bytes got %v", size, refusal)
			}
		}
	})
}

func FuzzCountValues(f *testing.F) {
	for _, seed := range []string{`{"a":[1,{},[ ],"\",[\\"],"b":{"c":null}}`, ` [ [ 1 ] ] `, `"a,b"`, `["\`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data string) {
		members, values := countValues(data)
		if !json.Valid([]byte(data)) {
			return
		}
		// Indent starts a line with each value, and with the end of each array or object that has any.
		indented, err := json.MarshalIndent(json.RawMessage(data), "", "\t")
		must(t, err)
		for line := range strings.Lines(string(indented)) {
			if value := strings.TrimLeft(line, "\t"); value != line && value[0] != ']' && value[0] != '}' {
				if values--; len(line)-len(value) == 1 {
					members--
				}
			}
		}
		if members != 0 || values != 0 {
			t.Errorf("the counts are off by %d and %d", members, values)
		}
	})
}
