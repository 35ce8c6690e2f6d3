<?xml version="1.0"?>
<ASAP_Annotations>
  <Annotations>
    <Annotation Name="Annotation 0" Type="Spline" PartOfGroup="Epidermis">
      <Coordinates>
        <Coordinate Order="0" X="120" Y="410,5"/>
        <Coordinate Order="2" X="910,25" Y="355"/>
        <Coordinate Order="1" X="480" Y="362"/>
        <Coordinate Order="3" X="1300" Y="402"/>
      </Coordinates>
    </Annotation>
  </Annotations>
</ASAP_Annotations>
