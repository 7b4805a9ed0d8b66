package web

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/app/stitch"
	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/net/query"
)

const (
	maxTheftPrompt = 2000               // bytes
	maxTheftBody   = 8 * maxTheftPrompt // room for every byte to be escaped
	theftTokens    = 32
	copyTimeout    = 2 * time.Minute
	// A theft that has been cancelled has this long to end, before the next is refused.
	cancelWait = 3 * time.Second
)

// A theftEvent is news of one model: "ring", and then "apart" and "together", or with blind stages "one-seat", "seats-together" and "seats-apart".
type theftEvent struct {
	Model string `json:"model,omitempty"`
	Step  string `json:"step,omitempty"`
	// Again says that the theft starts over, on another route.
	Again bool `json:"again,omitempty"`
	// Epochs has, for each link, those of the copies of its two ends.
	Epochs [][2]string `json:"epochs,omitempty"`
	// Shares are those that were copied from seats.
	Shares []stolenShare `json:"shares,omitempty"`
	Spread *spread       `json:"spread,omitempty"`
	// Fits comes with Epochs or Shares, and says that the copies are enough to give the model.
	Fits bool   `json:"fits,omitempty"`
	Text string `json:"text,omitempty"`
	Done bool   `json:"done,omitempty"`
}

// A theft answers one prompt from the ring, and from copies of its folders.
type theft struct {
	*demo
	// client is of the revision in force, whose shards are the ones to copy.
	client  *client.Client
	request query.Request
	route   []stitch.Victim
	robbed  []*swarm.Peer
	send    func(any)
}

func (d *demo) steal(w http.ResponseWriter, r *http.Request) {
	t := theft{demo: d, client: d.client.Current(r.Context()), send: func(event any) {
		data, _ := json.Marshal(event) // It holds only strings, integers and booleans.
		console.Printf(w, "data: %s\n\n", data)
		_ = http.NewResponseController(w).Flush() // If the page has gone, the context ends.
	}}
	var err error
	if t.request, err = t.read(r); err != nil {
		writeError(w, http.StatusBadRequest, err)
		return
	}
	select {
	case d.stealing <- struct{}{}:
		defer func() { <-d.stealing }()
	case <-time.After(cancelWait):
		writeError(w, http.StatusConflict, errors.New("another theft is under way; try again when it has ended"))
		return
	}
	if err := t.chooseRoute(); err != nil {
		writeError(w, http.StatusConflict, err)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	if err := t.persist(r.Context()); err != nil {
		t.send(failure(err))
		return
	}
	console.Printf(w, "data: [DONE]\n\n")
}

func (t *theft) read(r *http.Request) (request query.Request, err error) {
	var body struct {
		Prompt string `json:"prompt"`
	}
	switch err := json.NewDecoder(io.LimitReader(r.Body, maxTheftBody)).Decode(&body); {
	case err != nil:
		return request, fmt.Errorf(`the body must be JSON such as {"prompt": "Hello"}, with a prompt of up to %d bytes: %w`, maxTheftPrompt, err)
	case strings.TrimSpace(body.Prompt) == "":
		return request, errors.New("the prompt is empty; write something")
	case len(body.Prompt) > maxTheftPrompt:
		return request, fmt.Errorf("the prompt is over %d bytes; shorten it", maxTheftPrompt)
	}
	request = query.Request{MaxTokens: theftTokens, Stops: t.client.Stops}
	request.Prompt, err = t.client.Codec.EncodeChat([]text.Message{{Role: "user", Content: body.Prompt}})
	if errors.Is(err, text.ErrNoTemplate) {
		request.Prompt, err = t.client.Codec.Encode(body.Prompt)
	}
	if err != nil {
		return request, err
	}
	return request, request.Validate(t.client.Manifest.Config)
}

func (t *theft) run(ctx context.Context) error {
	err := t.stream("ring", func(onToken func(int32)) error {
		_, err := t.client.Generate(ctx, t.request, onToken)
		return err
	})
	if err != nil {
		return err
	}
	if len(t.swarm.Manifest.Blind) > 0 {
		return t.robSeats(ctx)
	}
	t.send(theftEvent{Model: "apart", Step: "Copying stage 0"})
	shards, err := stitch.Load(t.client.InForce(), t.route)
	if err != nil {
		return err
	}
	defer shards.Close()
	err = t.rob(ctx, "apart", shards, func(ctx context.Context, route []stitch.Victim) ([]stitch.PortPair, error) {
		return stitch.Apart(ctx, route, func(stage int) {
			if stage+1 < len(route) {
				t.send(theftEvent{Model: "apart", Step: fmt.Sprintf("Waiting for a rotation, to copy stage %d", stage+1)})
			}
		})
	})
	if err != nil {
		return err
	}
	return t.rob(ctx, "together", shards, stitch.Together)
}

func (t *theft) rob(ctx context.Context, name string, shards *stitch.Shards, copyPorts func(context.Context, []stitch.Victim) ([]stitch.PortPair, error)) error {
	var joints []stitch.PortPair
	err := whileCopying(ctx, func(ctx context.Context) (err error) {
		joints, err = copyPorts(ctx, t.route)
		return err
	})
	if err != nil {
		return err
	}
	event := theftEvent{Model: name, Fits: true}
	for _, joint := range joints {
		event.Fits = event.Fits && joint.Out.ID == joint.In.ID
		event.Epochs = append(event.Epochs, [2]string{joint.Out.ID.String(), joint.In.ID.String()})
	}
	t.send(event)
	return t.stream(name, func(onToken func(int32)) error { return shards.Generate(ctx, joints, t.request, onToken) })
}

func (t *theft) stream(name string, generate func(onToken func(int32)) error) error {
	t.send(theftEvent{Model: name, Step: "Answering"})
	decoder := t.client.Codec.NewStream()
	err := generate(func(token int32) {
		if !slices.Contains(t.request.Stops, token) {
			t.send(theftEvent{Model: name, Text: decoder.Push(token)})
		}
	})
	if err == nil {
		t.send(theftEvent{Model: name, Text: decoder.Flush(), Done: true})
	}
	return err
}
