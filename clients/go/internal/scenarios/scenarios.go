// Package scenarios reads the list that the clients of every language are tested against.
package scenarios

import (
	"encoding/json"
	"maps"
	"math/big"
	"os"
	"slices"
	"strings"
)

// List is the content of scenarios.json.
type List struct {
	Scenarios map[string]string
	Vectors   []string
}

// Load reads the list. The working directory is the root of this module.
func Load() (list List, err error) {
	text, err := os.ReadFile("../scenarios.json")
	if err != nil {
		return list, err
	}
	err = json.Unmarshal(text, &list)
	return list, err
}

// Value decodes a vector without rounding its numbers.
func Value(vector string) (value any, err error) {
	decoder := json.NewDecoder(strings.NewReader(vector))
	decoder.UseNumber()
	err = decoder.Decode(&value)
	return value, err
}

// Equal compares decoded JSON exactly, however its numbers are spelled.
func Equal(a, b any) bool {
	switch a := a.(type) {
	case json.Number:
		other, ok := b.(json.Number)
		if !ok {
			return false
		}
		x, _ := new(big.Rat).SetString(a.String())
		y, _ := new(big.Rat).SetString(other.String())
		return x.Cmp(y) == 0
	case []any:
		other, ok := b.([]any)
		return ok && slices.EqualFunc(a, other, Equal)
	case map[string]any:
		other, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, other, Equal)
	}
	return a == b
}

// AllBytes is every byte value, in order.
func AllBytes() []byte {
	all := make([]byte, 256)
	for i := range all {
		all[i] = byte(i)
	}
	return all
}
