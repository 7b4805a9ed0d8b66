package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/base/printable"
)

func writeRing(out io.Writer, s *swarm.Swarm) {
	m := s.Manifest
	w := console.NewTable(out)
	console.Printf(w, "\n%s in %s:  you ⇄ entry", m.Name, m.Quant)
	for stage := 1; stage < len(m.Stages); stage++ {
		console.Printf(w, " → stage %d", stage)
	}
	if len(m.Stages) > 1 {
		console.Printf(w, " → entry")
	}
	if last, ok := m.Seat(m.StagesAndSeats() - 1); ok {
		console.Printf(w, " ⇄ seats a1 to %s", last)
	}
	console.Printf(w, "\n\nPEER\tID\tHOLDS\tSIZE\tTOKENS/S")
	if len(m.Stages) > 1 {
		console.Printf(w, "\tLINKS OUT (ROTATIONS SO FAR)")
	}
	console.Printf(w, "\n")
	var period float64
	for _, peer := range s.Peers() {
		status := peer.Status()
		layers := storedLayers(m, peer.Stage)
		holds := "layers " + layerSpan(layers)
		switch {
		case !m.InRing(peer.Stage):
			holds = "a share of " + holds
		case layers.Len() == 0:
			holds = "embedding, head"
		case peer.Stage == 0:
			holds += ", embedding, head"
		}
		size := "-" // An untrained model has no shard yet.
		if bytes := storedBytes(m, peer.Stage); bytes > 0 {
			size = printable.Size(bytes)
		}
		var links []string
		for _, link := range status.Links {
			if to := s.Peer(link.Peer); link.Side == "out" && to != nil {
				links, period = append(links, fmt.Sprintf("%s (%d)", to.Name, link.Rotations)), max(period, link.PeriodSeconds)
			}
		}
		console.Printf(w, "%s\t%s\t%s\t%s\t%s\t%s\n", peer.Name, printable.ShortID(peer.ID), holds, size, speedText(status.Speed), strings.Join(links, ", "))
	}
	if len(m.Stages) > 1 {
		console.Printf(w, "\nEach link's two ends change their secret every %.3g s.", period)
	}
	if len(m.Blind) > 0 {
		console.Printf(w, "\nA seat's holders store and receive only random numbers, and the entry checks each of their products.")
	}
	console.Printf(w, "\n\n")
	_ = w.Flush()
}

// speedText is a dash for a peer that has not yet measured itself.
func speedText(tokensPerSecond float64) string {
	switch {
	case tokensPerSecond == 0:
		return "-"
	case tokensPerSecond < 1:
		return fmt.Sprintf("%.1g", tokensPerSecond)
	}
	return fmt.Sprintf("%.0f", tokensPerSecond)
}

func writeTrip(w io.Writer, s *swarm.Swarm, answer client.Generation) {
	var names []string
	for _, id := range answer.Route {
		if peer := s.Peer(id.String()); peer != nil {
			names = append(names, peer.Name)
		}
	}
	route := strings.Join(names, " → ")
	for i, id := range answer.Seats {
		if peer := s.Peer(id.String()); peer != nil && i == 0 {
			route += " ⇄ " + peer.Name
		} else if peer != nil {
			route += ", " + peer.Name
		}
	}
	if len(s.Manifest.Stages) > 1 {
		route += fmt.Sprintf(" | rotations: %d on this route meanwhile, %d in all", answer.Rotations, countRotations(s))
	}
	speed := ""
	if decoding := answer.Total - answer.FirstToken; len(answer.Tokens) > 1 {
		speed = fmt.Sprintf(", then %.0f tokens a second", float64(len(answer.Tokens)-1)/decoding.Seconds())
	}
	console.Printf(w, "[%d tokens: first in %.2f s%s | %s]\n", len(answer.Tokens), answer.FirstToken.Seconds(), speed, route)
}

func countRotations(s *swarm.Swarm) (rotations uint64) {
	for _, peer := range s.Peers() {
		for _, link := range peer.Status().Links {
			if link.Side == "out" {
				rotations += link.Rotations
			}
		}
	}
	return rotations
}

func writeContributions(out io.Writer, s *swarm.Swarm, peers []*swarm.Peer) {
	contributions, err := s.Contributions(peers)
	if err != nil {
		console.Printf(out, "%v\n", err)
		return
	}
	names := map[string]string{}
	for _, peer := range peers {
		names[peer.ID] = peer.Name
	}
	w := console.NewTable(out)
	console.Printf(w, "\nCONTRIBUTOR\tTOKENS SO FAR\tCREDITS\n")
	for _, c := range contributions {
		note := ""
		if c.SelfReported {
			note = " (self-reported)"
		}
		console.Printf(w, "%s\t%d\t%d%s\n", cmp.Or(names[c.Peer.String()], printable.ShortID(c.Peer.String())), c.Tokens, c.Amount, note)
	}
	_ = w.Flush()
}
