// Package manifests reads the LoadBalancer Services in files as kubectl would, for the plan and validate commands.
package manifests

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"
)

// decoder refuses a misspelt field, as kubectl does: dropping it would check another Service than the one that was meant.
var decoder = serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer()

// unrendered matches an action of a Go template.
var unrendered = regexp.MustCompile(`\{\{-? `)

// content is what one file holds.
type content struct {
	services []*v1.Service
	// objects counts the Kubernetes objects of any kind.
	objects int
}

// parse reads YAML or JSON documents, lists included. It skips objects that are not Services.
func parse(data []byte) (found content, err error) {
	documents := yaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(data)))
	for number := 1; ; number++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return found, nil
		}
		if err == nil {
			err = found.addDocument(document)
		}
		if err != nil && unrendered.Match(document) {
			err = fmt.Errorf("%w; if it is a chart's template, pipe the output of helm template to -f -", err)
		}
		if err != nil {
			return content{}, fmt.Errorf("document %d: %w", number, err)
		}
	}
}

// addDocument reads one YAML document, or a stream of JSON objects.
func (c *content) addDocument(document []byte) error {
	if err := checkNothingIsDropped(document); err != nil {
		return err
	}
	objects := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(document), len(document)+1)
	for {
		var object json.RawMessage
		err := objects.Decode(&object)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = c.addObject(object)
		}
		if err != nil {
			return err
		}
	}
}

// checkNothingIsDropped refuses what the decoder would drop in silence: a repeated key, as two objects with no ---
// between them have, and anything after the end of the document. Charts do repeat keys in other objects, so only a
// document that may hold a LoadBalancer is checked.
func checkNothingIsDropped(document []byte) error {
	if !bytes.Contains(document, []byte(v1.ServiceTypeLoadBalancer)) {
		return nil
	}
	strict := yamlv3.NewDecoder(bytes.NewReader(document))
	err := strict.Decode(new(any))
	if repeated, ok := errors.AsType[*yamlv3.TypeError](err); ok {
		return fmt.Errorf("%s; remove one, or put --- between two objects", repeated.Errors[0])
	}
	if err == nil && !yaml.IsJSONBuffer(document) && !errors.Is(strict.Decode(new(any)), io.EOF) {
		return errors.New("more text follows its end; put --- on a line of its own between two objects, and end lines with LF or CRLF")
	}
	return nil
}

func (c *content) addObject(data []byte) error {
	var header struct {
		metav1.TypeMeta
		Spec json.RawMessage `json:"spec"`
	}
	if len(data) > 0 && json.Unmarshal(data, &header) != nil {
		return errors.New("it is not a Kubernetes object")
	}
	if header.Kind != "" {
		c.objects++
	}
	// Only the core group has Services in our sense, and the name of every extension's group has a dot.
	if strings.Contains(header.APIVersion, ".") {
		return nil
	}
	if !slices.Contains([]string{"Service", "ServiceList", "List"}, header.Kind) {
		var spec struct{ Type v1.ServiceType }
		if json.Unmarshal(header.Spec, &spec) == nil && spec.Type == v1.ServiceTypeLoadBalancer {
			return fmt.Errorf("its spec.type is LoadBalancer, but its kind is %+q; use Service", header.Kind)
		}
		return nil
	}
	object, _, err := decoder.Decode(data, new(v1.SchemeGroupVersion.WithKind(header.Kind)), nil)
	if runtime.IsNotRegisteredError(err) {
		return fmt.Errorf("apiVersion: %+q has no %s; use v1", header.APIVersion, header.Kind)
	}
	items := []runtime.Object{object}
	if err == nil && meta.IsListType(object) {
		items, err = meta.ExtractList(object)
	}
	for _, item := range items {
		if err != nil {
			return err
		}
		switch item := item.(type) {
		case *v1.Service:
			err = c.addService(item)
		case *runtime.Unknown:
			err = c.addObject(item.Raw)
		}
	}
	return err
}

func (c *content) addService(service *v1.Service) error {
	switch service.Spec.Type {
	case v1.ServiceTypeLoadBalancer:
	case "", v1.ServiceTypeClusterIP, v1.ServiceTypeNodePort, v1.ServiceTypeExternalName:
		c.services = append(c.services, service)
		return nil
	default:
		return fmt.Errorf("spec.type: %+q is not LoadBalancer, NodePort, ClusterIP or ExternalName", service.Spec.Type)
	}
	if service.Name == "" {
		return errors.New("the Service has no metadata.name")
	}
	for _, name := range []string{service.Name, service.Namespace} {
		if name != "" && len(validation.IsDNS1123Label(name)) > 0 {
			return fmt.Errorf("metadata: %+q is not a name that Kubernetes accepts; use up to 63 lower-case letters, digits and inner hyphens", name)
		}
	}
	for i := range service.Spec.Ports {
		service.Spec.Ports[i].Protocol = cmp.Or(service.Spec.Ports[i].Protocol, v1.ProtocolTCP)
	}
	c.services = append(c.services, service)
	return nil
}
