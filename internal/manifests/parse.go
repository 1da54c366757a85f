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

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/validation"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"
)

// decoder refuses a misspelt field, as kubectl does. Without that field, another Service would be checked than the
// one that was meant.
var decoder = serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer()

// templateAction matches an action of a Go template.
var templateAction = regexp.MustCompile(`\{\{-? `)

// content is what one file holds.
type content struct {
	services []*v1.Service
	// objects counts the Kubernetes objects of any kind.
	objects int
	used    usage
	// listDepth counts the Lists around the object that is being read.
	listDepth int
}

// parse reads YAML or JSON documents, lists included. It skips objects that are not Services.
func parse(data []byte) (content, error) {
	var found content
	documents := kubeyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(data)))
	for number := 1; ; number++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return found, nil
		}
		if number > maxDocuments {
			return content{}, errDocuments
		}
		if err == nil {
			err = found.addDocument(document)
		}
		if err != nil && templateAction.Match(document) {
			err = fmt.Errorf("%w; if it is a chart's template, pipe the output of helm template to -f -", err)
		}
		if err != nil {
			return content{}, fmt.Errorf("document %d: %w", number, err)
		}
	}
}

// addDocument reads one YAML document, or a stream of JSON objects.
func (c *content) addDocument(document []byte) error {
	if err := checkText(document); err != nil {
		return err
	}
	objects := splitJSON(document)
	if objects == nil {
		return c.addYAML(document)
	}
	for _, object := range objects {
		if err := c.addJSON(object); err != nil {
			return err
		}
	}
	return nil
}

func (c *content) addYAML(document []byte) error {
	if err := checkYAML(document, &c.used); err != nil {
		return err
	}
	object, err := yaml.YAMLToJSON(document)
	if err != nil {
		return err
	}
	if _, err := checkShape(object); err != nil {
		return err
	}
	return c.addObject(object)
}

func (c *content) addJSON(object []byte) error {
	values, err := checkShape(object)
	if err != nil {
		return err
	}
	if err := c.used.addValues(values); err != nil {
		return err
	}
	return c.addObject(object)
}

func (c *content) addObject(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	var header struct {
		metav1.TypeMeta
		Spec json.RawMessage `json:"spec"`
	}
	if err := json.Unmarshal(data, &header); err != nil {
		return errors.New("it is not a Kubernetes object")
	}
	if header.Kind != "" {
		c.objects++
	}
	// The name of an extension's API group has a dot. Its kind Service, as in Knative, is something else.
	if strings.Contains(header.APIVersion, ".") {
		return nil
	}
	if !slices.Contains([]string{"Service", "ServiceList", "List"}, header.Kind) {
		return checkKindIsNotMistyped(header.Kind, header.Spec)
	}

	object, _, err := decoder.Decode(data, new(v1.SchemeGroupVersion.WithKind(header.Kind)), nil)
	if runtime.IsNotRegisteredError(err) {
		return fmt.Errorf("apiVersion: %+q has no %s; use v1", header.APIVersion, header.Kind)
	}
	if err != nil {
		return err
	}
	if meta.IsListType(object) {
		return c.addList(object)
	}
	return c.addItem(object)
}

func (c *content) addList(list runtime.Object) error {
	if c.listDepth == maxListDepth {
		return errListDepth
	}
	c.listDepth++
	defer func() { c.listDepth-- }()
	items, err := meta.ExtractList(list)
	if err != nil {
		return err
	}
	for _, item := range items {
		if err := c.addItem(item); err != nil {
			return err
		}
	}
	return nil
}

// checkKindIsNotMistyped refuses an object of another kind than Service that has the spec of a LoadBalancer.
func checkKindIsNotMistyped(kind string, rawSpec json.RawMessage) error {
	var spec struct{ Type v1.ServiceType }
	if json.Unmarshal(rawSpec, &spec) == nil && spec.Type == v1.ServiceTypeLoadBalancer {
		return fmt.Errorf("its spec.type is LoadBalancer, but its kind is %+q; use Service", kind)
	}
	return nil
}

// addItem takes a Service, or an item of a List, which is not decoded yet.
func (c *content) addItem(object runtime.Object) error {
	switch item := object.(type) {
	case *v1.Service:
		return c.addService(item)
	case *runtime.Unknown:
		return c.addObject(item.Raw)
	default:
		return nil
	}
}

func (c *content) addService(service *v1.Service) error {
	if err := c.used.addService(service); err != nil {
		return err
	}
	switch service.Spec.Type {
	case v1.ServiceTypeLoadBalancer:
		if err := checkNames(service); err != nil {
			return err
		}
		for i, port := range service.Spec.Ports {
			service.Spec.Ports[i].Protocol = cmp.Or(port.Protocol, v1.ProtocolTCP)
		}
	case "", v1.ServiceTypeClusterIP, v1.ServiceTypeNodePort, v1.ServiceTypeExternalName:
		// These get no LBU, so they are not checked.
	default:
		return fmt.Errorf("spec.type: %+q is not LoadBalancer, NodePort, ClusterIP or ExternalName", service.Spec.Type)
	}
	c.services = append(c.services, service)
	return nil
}

func checkNames(service *v1.Service) error {
	if service.Name == "" {
		return errors.New("the Service has no metadata.name")
	}
	for _, name := range []string{service.Name, service.Namespace} {
		if name != "" && len(validation.IsDNS1123Label(name)) > 0 {
			return fmt.Errorf("metadata: %+q is not a name that Kubernetes accepts; "+
				"use up to 63 lower-case letters, digits and inner hyphens", name)
		}
	}
	return nil
}
