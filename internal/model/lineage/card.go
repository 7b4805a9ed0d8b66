package lineage

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

const cardKey = "base_model"

// frontMatter is the YAML between two lines of three hyphens, at the top of a card.
var frontMatter = regexp.MustCompile(`(?s)^\s*---[ \t]*[\r\n](.*?)[\r\n]---[ \t]*(?:[\r\n]|$)`)

// parseCard takes one name or a list. It walks the nodes, since decoding refuses a repeated key, which the hub's own reader allows.
func parseCard(data []byte) (Base, error) {
	match := frontMatter.FindSubmatch(data)
	if match == nil || !bytes.Contains(bytes.ToLower(match[1]), []byte(cardKey)) {
		return Base{}, nil
	}
	var document yaml.Node
	if err := yaml.Unmarshal(match[1], &document); err != nil {
		return Base{}, fmt.Errorf("its front matter mentions %s; %w", cardKey, err)
	}
	for _, root := range document.Content {
		for i := 0; root.Kind == yaml.MappingNode && i+1 < len(root.Content); i += 2 {
			key := root.Content[i].Value
			if !strings.EqualFold(key, cardKey) && !strings.EqualFold(key, cardKey+"s") {
				continue
			}
			value := resolve(root.Content[i+1])
			for _, item := range append([]*yaml.Node{value}, value.Content...) {
				if name := nameIn(resolve(item)); name != "" {
					return Base{name, key}, nil
				}
			}
		}
	}
	return Base{}, nil
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Alias != nil {
		return node.Alias
	}
	return node
}

// nameIn also takes an item such as {name: org/model}, as llama.cpp's converter does.
func nameIn(node *yaml.Node) string {
	if node.Kind == yaml.MappingNode && len(node.Content) > 1 {
		node = resolve(node.Content[1])
	}
	if node.Kind != yaml.ScalarNode || node.Tag == "!!null" {
		return ""
	}
	return strings.TrimSpace(node.Value)
}
