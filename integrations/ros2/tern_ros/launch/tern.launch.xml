<launch>
  <arg name="node" default="detect" description="detect or policy"/>
  <arg name="model" description="An ONNX file"/>
  <arg name="backend" default="auto"/>
  <arg name="precision" default="fp32"/>
  <arg name="threads" default="0"/>
  <arg name="cache" default=""/>
  <arg name="timeout" default="2.0"/>
  <arg name="labels" default=""/>
  <arg name="size" default=""/>
  <arg name="max_boxes" default="0"/>
  <arg name="head" default="auto"/>
  <arg name="score" default="0.25"/>
  <arg name="max_age" default="0.0"/>
  <arg name="track" default="false"/>
  <arg name="then" default=""/>
  <arg name="reidentify" default=""/>
  <arg name="then_boxes" default="8"/>
  <arg name="then_labels" default=""/>
  <arg name="states" default=""/>
  <arg name="image" default="image" description="The topic that the detector reads"/>
  <node pkg="tern_ros" exec="$(var node)" output="screen">
    <param name="model" value="$(var model)"/>
    <param name="backend" value="$(var backend)"/>
    <param name="precision" value="$(var precision)"/>
    <param name="threads" value="$(var threads)"/>
    <param name="cache" value="$(var cache)" type="str"/>
    <param name="timeout" value="$(var timeout)"/>
    <param name="labels" value="$(var labels)" type="str"/>
    <param name="size" value="$(var size)" type="str"/>
    <param name="max_boxes" value="$(var max_boxes)"/>
    <param name="head" value="$(var head)"/>
    <param name="score" value="$(var score)"/>
    <param name="max_age" value="$(var max_age)"/>
    <param name="track" value="$(var track)"/>
    <param name="then" value="$(var then)" type="str"/>
    <param name="reidentify" value="$(var reidentify)" type="str"/>
    <param name="then_boxes" value="$(var then_boxes)"/>
    <param name="then_labels" value="$(var then_labels)" type="str"/>
    <param name="states" value="$(var states)" type="str"/>
    <remap from="image" to="$(var image)"/>
  </node>
</launch>
